"""A backbone is a stack of layers, cut in two: a frozen trunk to cache, and a top to adapt."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from cvqa.backbones.device import choose_precision
from cvqa.backbones.frozen_linear import accelerate
from cvqa.backbones.params import BackboneParams
from cvqa.backbones.pretrained import load_frozen, read_config
from cvqa.backbones.sources import Source
from cvqa.core.errors import CvqaError

if TYPE_CHECKING:
    from cvqa.backbones.blip_decoding import Decoding

State = dict[str, Tensor]
"""What passes between layers, batch first.

`image` is the image's own states, which no question has touched. `tokens` and `text` run along
the question, and `mask` is true where they are not padding. Other keys have a fixed shape.
"""

Prefix = tuple[Tensor, Tensor]
"""Keys and values, each (batch, length, width), that attention sees in front of its own."""

Tap = Callable[[Tensor, Tensor | None], Prefix | None]
"""Sits in a layer's attention. It is shown the tokens that become keys and values, and their
padding bias, and may return a prefix."""


@dataclass(frozen=True)
class Proposal:
    """An answer that the untrained backbone generated."""

    text: str
    first_token: int
    rest_log_prob: float
    """Log-probability of everything after the first token, the end mark included."""


class AnswerLayer(NamedTuple):
    """The frozen map from a question's feature to the logits of an answer's first token."""

    weight: Tensor
    bias: Tensor
    tokens: list[list[int]]
    """Of each answer that was asked about."""


class Backbone(ABC):
    """Layers that see the image alone come first; the joint layers after them see the question."""

    model_class: ClassVar[str]

    def __init__(self, source: Source, params: BackboneParams, device: torch.device) -> None:
        self.source, self.params, self.device = source, params, device
        self.precision = choose_precision(params.precision, device)
        self.model, self.tokenizer = load_frozen(self.model_class, source)
        accelerate(self.model.to(device))
        self._tokenizer_lock = threading.Lock()
        preprocessing = read_config(source, "preprocessor_config.json")
        self._mean = torch.tensor(preprocessing["image_mean"]).view(3, 1, 1)
        self._std = torch.tensor(preprocessing["image_std"]).view(3, 1, 1)
        self.max_tokens = min(params.max_tokens, self.text_config.max_position_embeddings)

        self.image_layers, self.joint_layers = self.layers()
        depth = len(self.image_layers) + len(self.joint_layers)
        adapted = depth if params.adapted_layers == "all" else params.adapted_layers
        if adapted > depth:
            raise CvqaError(
                f"backbone.adapted_layers is {adapted}, but {source.name} has {depth} layers."
            )
        self.frozen_image_layers = min(depth - adapted, len(self.image_layers))
        self.frozen_joint_layers = depth - adapted - self.frozen_image_layers

    @abstractmethod
    def layers(self) -> tuple[list[Any], list[Any]]:
        """The image layers and the joint layers, each in running order."""

    @abstractmethod
    def embed_image(self, pixels: Tensor) -> Tensor: ...

    def run_image_layer(self, index: int, image: Tensor) -> Tensor:
        raise NotImplementedError("Only a backbone with image layers is asked.")

    @abstractmethod
    def embed_question(self, image: Tensor, tokens: Tensor, mask: Tensor) -> State: ...

    @abstractmethod
    def run_joint_layer(self, index: int, state: State, tap: Tap | None) -> State: ...

    @abstractmethod
    def read_out(self, state: State) -> Tensor:
        """The feature that heads see, (batch, width), from the last layer's state."""

    def feed_forward(self, layer: Any) -> nn.Module:
        """The first linear map of a layer's feed-forward block, which LoRA wraps."""
        return layer.intermediate.dense

    def attention(self, index: int) -> Any:
        """The module, with `key` and `value` maps, in which a joint layer's tap sits."""
        return self.joint_layers[index].attention.attention

    @property
    def adapted_joint_layers(self) -> range:
        return range(self.frozen_joint_layers, len(self.joint_layers))

    @property
    def text_config(self) -> Any:
        return getattr(self.model.config, "text_config", self.model.config)

    @property
    def width(self) -> int:
        return self.text_config.hidden_size

    @property
    def image_width(self) -> int:
        config = self.model.config
        return getattr(config, "vision_config", getattr(config, "image_config", config)).hidden_size

    @property
    def word_embeddings(self) -> Tensor:
        """(vocabulary, width). Of a model with several tables, the one nearest to `read_out`."""
        *_, table = (m for n, m in self.model.named_modules() if n.endswith("word_embeddings"))
        return table.weight.detach()

    def lora_targets(self) -> list[str]:
        adapted = self.image_layers[self.frozen_image_layers :]
        adapted += self.joint_layers[self.frozen_joint_layers :]
        targets = {self.feed_forward(layer) for layer in adapted}
        return sorted(name for name, module in self.model.named_modules() if module in targets)

    def pixels(self, image: Image.Image) -> Tensor:
        if size := self.params.lanczos_size:
            image = image.resize((size, size), Image.Resampling.LANCZOS)
        side = self.params.resolution
        values = np.array(image.resize((side, side), Image.Resampling.BICUBIC))
        return (torch.from_numpy(values).permute(2, 0, 1) / 255 - self._mean) / self._std

    def tokenize(self, questions: Sequence[str]) -> tuple[list[Tensor], list[bool]]:
        """Each question's token ids, and whether it had to be cut."""
        with self._tokenizer_lock:
            whole = self.tokenizer(list(questions), split_special_tokens=True)["input_ids"]
        limit = self.max_tokens
        kept = [torch.tensor(ids[:-1][: limit - 1] + ids[-1:]) for ids in whole]
        return kept, [len(ids) > limit for ids in whole]

    def inner_tokens(self, texts: Sequence[str]) -> list[Tensor]:
        """Each text's tokens, cut as questions are, without the marks at its ends. Never none."""
        unknown = torch.tensor([self.tokenizer.unk_token_id])
        return [ids[1:-1] if len(ids) > 2 else unknown for ids in self.tokenize(texts)[0]]

    def autocast(self) -> torch.autocast:
        mixed = self.precision != torch.float32
        return torch.autocast(self.device.type, torch.bfloat16, enabled=mixed)

    def image_trunk(self, pixels: Tensor) -> Tensor:
        with self.autocast():
            image = self.embed_image(pixels)
            for index in range(self.frozen_image_layers):
                image = self.run_image_layer(index, image)
        return image

    def question_trunk(self, state: State) -> State:
        """From `image`, `tokens` and `mask` to the state at the cut."""
        return self._run(state, 0, self.frozen_joint_layers, {})

    def top_state(
        self, state: State, stop: int | None = None, taps: Mapping[int, Tap] | None = None
    ) -> State:
        """From the cut to the last joint layer, or to the one before `stop`."""
        end = len(self.joint_layers) if stop is None else stop
        return self._run(state, self.frozen_joint_layers, end, taps or {})

    def top(self, state: State, taps: Mapping[int, Tap] | None = None) -> Tensor:
        with self.autocast():
            return self.read_out(self.top_state(state, taps=taps)).float()

    def propose(self, state: State, count: int) -> tuple[Tensor, list[list[Proposal]]]:
        """The untrained feature of each question, and its answers if the model can generate."""
        features = self.top(state)
        return features, [[] for _ in features]

    def score(
        self, state: State, answers: Sequence[Sequence[str]]
    ) -> tuple[Tensor, Sequence[list[float] | None]]:
        """The untrained feature of each question, and the log-probability of each given answer.

        A model that was not trained to write answers gives None in place of those.
        """
        return self.top(state), [None] * len(answers)

    def answer_layer(self, answers: list[str]) -> AnswerLayer | None:
        """None for a model that was not trained to write answers."""
        return None

    def shared_decoding(self, state: State) -> "Decoding | None":
        """A decoding whose first step is also `top`, if there is one, so that it runs once."""
        return None

    def _run(self, state: State, start: int, stop: int, taps: Mapping[int, Tap]) -> State:
        with self.autocast():
            if start == 0 < stop:
                image = state["image"]
                for index in range(self.frozen_image_layers, len(self.image_layers)):
                    image = self.run_image_layer(index, image)
                state = self.embed_question(image, state["tokens"], state["mask"])
            for index in range(start, stop):
                state = self.run_joint_layer(index, state, taps.get(index))
        return state


def padding_bias(mask: Tensor, unmasked: int = 0) -> Tensor:
    """The additive attention mask, (batch, 1, 1, keys), with `unmasked` more keys in front."""
    bias = torch.zeros(mask.shape, device=mask.device).masked_fill(~mask, -torch.inf)
    return nn.functional.pad(bias, (unmasked, 0))[:, None, None, :]
