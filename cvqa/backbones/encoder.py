"""A backbone that is a stack of layers, cut in two: a frozen trunk to cache, and a top to adapt."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from cvqa.backbones.base import Backbone, State
from cvqa.backbones.device import moved
from cvqa.backbones.params import BackboneParams
from cvqa.backbones.pretrained import read_config
from cvqa.backbones.sources import Source

Prefix = tuple[Tensor, Tensor]
"""Keys and values, each (batch, length, width), that attention sees in front of its own."""

Tap = Callable[[Tensor, Tensor | None], Prefix | None]
"""Sits in a layer's attention. It is shown the tokens that become keys and values, and their
padding bias, and may return a prefix."""


class AnswerLayer(NamedTuple):
    """The frozen map from a question's feature to the logits of an answer's first token."""

    weight: Tensor
    bias: Tensor
    tokens: list[list[int]]
    """Of each answer that was asked about."""


class Encoder(Backbone):
    """Layers that see the image alone come first; the joint layers after them see the question."""

    def __init__(self, source: Source, params: BackboneParams, device: torch.device) -> None:
        super().__init__(source, params, device)
        preprocessing = read_config(source, "preprocessor_config.json")
        self._mean = moved(preprocessing["image_mean"], device).view(3, 1, 1)
        self._std = moved(preprocessing["image_std"], device).view(3, 1, 1)

        self.image_layers, self.joint_layers = self.layers()
        frozen = self.frozen_layers(len(self.image_layers) + len(self.joint_layers))
        self.frozen_image_layers = min(frozen, len(self.image_layers))
        self.frozen_joint_layers = frozen - self.frozen_image_layers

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

    def answer_layer(self, answers: list[str]) -> AnswerLayer | None:
        """None for a model that was not trained to write answers."""
        return None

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
    def image_settings(self) -> list[object]:
        return [self.params.resolution, self.params.lanczos_size, self.frozen_image_layers]

    @property
    def question_settings(self) -> list[object]:
        return [self.frozen_joint_layers, self.max_tokens]

    @property
    def image_width(self) -> int:
        config = self.model.config
        return getattr(config, "vision_config", getattr(config, "image_config", config)).hidden_size

    @property
    def word_embeddings(self) -> Tensor:
        """Of a model with several tables, the one nearest to `read_out`."""
        *_, table = (m for n, m in self.model.named_modules() if n.endswith("word_embeddings"))
        return table.weight.detach()

    def lora_targets(self) -> list[str]:
        adapted = self.image_layers[self.frozen_image_layers :]
        adapted += self.joint_layers[self.frozen_joint_layers :]
        targets = {self.feed_forward(layer) for layer in adapted}
        return sorted(name for name, module in self.model.named_modules() if module in targets)

    def preprocess(self, image: Image.Image) -> Tensor:
        """Still bytes, which are a quarter as much to copy to the device."""
        if size := self.params.lanczos_size:
            image = image.resize((size, size), Image.Resampling.LANCZOS)
        side = self.params.resolution
        return torch.from_numpy(np.array(image.resize((side, side), Image.Resampling.BICUBIC)))

    def normalised(self, pixels: Sequence[Tensor]) -> Tensor:
        """What the stock model takes, on the device."""
        values = moved(torch.stack(list(pixels)), self.device).permute(0, 3, 1, 2).contiguous()
        return (values / 255 - self._mean) / self._std

    def tokenize(self, questions: Sequence[str]) -> tuple[list[Tensor], list[bool]]:
        whole, limit = self._whole_tokens(questions), self.max_tokens
        kept = [torch.tensor(ids[:1] + ids[1:][1 - limit :]) for ids in whole]
        return kept, [len(ids) > limit for ids in whole]

    def inner_tokens(self, texts: Sequence[str]) -> list[Tensor]:
        inner = (ids[1:-1][: self.max_tokens - 2] for ids in self._whole_tokens(texts))
        return [torch.tensor(ids or [self.tokenizer.unk_token_id]) for ids in inner]

    def _whole_tokens(self, texts: Sequence[str]) -> list[list[int]]:
        with self._tokenizer_lock:
            return self.tokenizer(list(texts), split_special_tokens=True)["input_ids"]

    def image_trunk(self, pixels: Sequence[Tensor]) -> Tensor:
        with self.autocast():
            image = self.embed_image(self.normalised(pixels))
            for index in range(self.frozen_image_layers):
                image = self.run_image_layer(index, image)
        return image

    def question_trunk(self, state: State) -> State:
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
