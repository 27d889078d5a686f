"""A vision-language model that writes its answers, run through its own processor and layers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from cvqa.backbones.base import Backbone, Proposal, State
from cvqa.backbones.device import moved
from cvqa.backbones.generative.chat import Chat
from cvqa.backbones.generative.families import FAMILIES
from cvqa.backbones.generative.language import LanguageModel
from cvqa.backbones.generative.opening import ImagePrefix, encode_opening
from cvqa.backbones.generative.writing import Generation
from cvqa.backbones.params import BackboneParams
from cvqa.backbones.pretrained import load_image_text_processor
from cvqa.backbones.reading import answer_limit
from cvqa.backbones.sources import Source

_MOST_ROWS = 128
_TEXT_TOKENS = 64  # A question and its answers, in planning a pass.


class Generator(Backbone):
    """Its trunk is the vision tower, and its top is the language model."""

    model_class = "AutoModelForImageTextToText"
    generative = True

    def __init__(self, source: Source, params: BackboneParams, device: torch.device) -> None:
        super().__init__(source, params, device)
        tiling = FAMILIES[self.model.config.model_type].tiling
        settings = tiling(params.tiles, self.model.config.to_dict()) if tiling else {}
        processor = load_image_text_processor(source, self.model.config, **settings)
        self.processor_settings = settings
        self.chat = Chat(processor, self.tokenizer, params.prompt, source.name)
        self.language = LanguageModel(self.model, self.autocast, params.adapted_tokens == "all")
        self._adapted = self.language.layers[self.frozen_layers(len(self.language.layers)) :]

    @property
    def pass_rows(self) -> int:
        tokens = len(self.chat.largest_image_part) + _TEXT_TOKENS
        return min(self.language.rows_that_fit(tokens), _MOST_ROWS)

    @property
    def adapter_settings(self) -> dict[str, Any]:
        """What PEFT must be told, to apply an expert's LoRA where cvqa does."""
        if self.params.adapted_tokens == "all":
            return {}
        start = self.chat.largest_image_part[-1:]
        return {"task_type": "CAUSAL_LM", "alora_invocation_tokens": start}

    @property
    def image_settings(self) -> list[object]:
        return [self.params.tiles]

    @property
    def question_settings(self) -> list[object]:
        return [self.params.prompt, self.max_tokens]

    def preprocess(self, image: Image.Image) -> tuple[dict[str, Any], int]:
        return self.chat.image_part(image)

    def image_trunk(self, pixels: Sequence[tuple[dict[str, Any], int]]) -> Iterator[Tensor]:
        for inputs, length in pixels:
            given = {name: moved(value, self.device) for name, value in inputs.items()}
            with self.autocast():
                opening = encode_opening(self.model, given, length)
            yield opening

    def pool_image(self, image: Tensor) -> Tensor:
        return super().pool_image(ImagePrefix.unpack(image, self.width).embeddings)

    @property
    def word_embeddings(self) -> Tensor:
        return self.model.get_input_embeddings().weight.detach()

    def lora_targets(self) -> list[str]:
        """Every linear map of the adapted language layers."""
        targets = {part for part in self._adapted.modules() if isinstance(part, nn.Linear)}
        return sorted(name for name, module in self.model.named_modules() if module in targets)

    def tokenize(self, questions: Sequence[str]) -> tuple[list[Tensor], list[bool]]:
        parts = [self.chat.question_part(question, self.max_tokens) for question in questions]
        return [torch.tensor(tokens) for tokens, _ in parts], [cut for _, cut in parts]

    def inner_tokens(self, texts: Sequence[str]) -> list[Tensor]:
        found = (self.chat.answer(text)[: self.max_tokens] for text in texts)
        return [torch.tensor(tokens or [self.chat.end]) for tokens in found]

    def question_trunk(self, state: State) -> State:
        return state

    def top(self, state: State) -> Tensor:
        return self.generation(state).features()

    def propose(self, state: State, count: int) -> tuple[Tensor, list[list[Proposal]]]:
        """Only the greedy answer, as stock `generate` gives it. Experts propose their own."""
        writing = self.generation(state)
        return writing.features(), [[Proposal(text, 0, p)] for [(text, p)] in writing.propose(1)]

    def score(
        self, state: State, answers: Sequence[Sequence[str]]
    ) -> tuple[Tensor, list[list[float]]]:
        writing = self.generation(state)
        found = [row.log_probs.tolist() for row in writing.score(answers)]
        return writing.features(), found

    def generation(self, state: State) -> Generation:
        limits = self.max_tokens, answer_limit(self.params, 0)
        return Generation(self.language, self.chat, state, *limits)

    def longest_answer(self, answers: Iterable[str]) -> int:
        """In tokens."""
        return max(map(len, self.inner_tokens(list(set(answers)))), default=0)

    def spans(self, counts: list[int]) -> list[int]:
        return self.language.spans(counts)

    def remember_images(self, count: int) -> None:
        self.language.remembered_images = count
