"""Passes through the language model, and the keys and values of images that they share."""

import hashlib
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from itertools import accumulate, pairwise
from typing import Any

import torch
from cachetools import LRUCache, cachedmethod
from torch import Tensor

from cvqa.backbones.device import moved
from cvqa.backbones.generative.branches import ATTENTION, Branches, Token
from cvqa.backbones.generative.opening import ImagePrefix, allow_stopping

_GIGABYTE = 2**30


class LanguageModel:
    """If LoRA `adapts_images`, their keys and values differ by expert, and none are shared."""

    def __init__(
        self, model: Any, autocast: Callable[[], AbstractContextManager[Any]], adapts_images: bool
    ) -> None:
        self._model, self._decoder = model, model.get_decoder()
        self._autocast, self._adapts_images = autocast, adapts_images
        self.layers, self.device = self._decoder.layers, model.device
        model.set_attn_implementation({"text_config": ATTENTION})
        allow_stopping(self._decoder)
        self._pass: ContextVar[tuple[list[int], int] | None] = ContextVar("pass", default=None)
        self._room = _GIGABYTE
        """For the keys and values of one pass. Those of recent images get half as much again."""
        if self.device.type == "cuda":
            self._room = torch.cuda.get_device_properties(self.device).total_memory // 8
        self.remembered_images: int | None = None
        """The most images whose keys and values are kept, within that room."""
        self._shared: LRUCache[bytes, Tensor] = LRUCache(self._room * 3 // 2, self._room_taken)
        self._lock = threading.Lock()

    def rows_that_fit(self, tokens: int) -> int:
        width = sum(layer.self_attn.k_proj.out_features for layer in self.layers)
        return max(self._room // (tokens * width * 2 * torch.float32.itemsize), 1)

    def begin(self, images: Tensor) -> tuple[Branches, list[Token], list[ImagePrefix]]:
        """Run each row's opening but for its last token, and give the token to grow from.

        LoRA starts at that last token, since PEFT's activated LoRA starts at one that it can find.
        """
        width = self._decoder.config.hidden_size
        openings = [ImagePrefix.unpack(image, width) for image in images]
        if self._adapts_images:
            branches = Branches(len(images), self.device)
            return branches, self._read(branches, openings, adapted=True), openings
        branches = Branches(len(images), self.device, list(map(self._past, openings)))
        return branches, branches.roots, openings

    def embed(self, ids: Sequence[int]) -> Tensor:
        return self._decoder.get_input_embeddings()(moved(ids, self.device))

    def run(
        self,
        branches: Branches,
        tokens: Sequence[Token],
        embeddings: Tensor,
        positions: Tensor,
        adapted: bool = True,
        **extra: Any,
    ) -> Tensor:
        """The last layer's state of each token. `positions` is (axes, tokens)."""
        branches.begin(tokens)
        rows = [token.row for token in tokens]
        marker = self._pass.set((rows, len(branches.roots)) if adapted else None)
        try:
            with self._autocast():
                return self._decoder(
                    inputs_embeds=embeddings[:, None],
                    position_ids=positions[..., None].squeeze(0),
                    use_cache=False,
                    branches=branches,
                    **extra,
                ).last_hidden_state[:, 0]
        finally:
            self._pass.reset(marker)

    def next_token(self, states: Tensor) -> Tensor:
        """Log-probabilities, (states, vocabulary)."""
        with self._autocast():
            return self._model.get_output_embeddings()(states).float().log_softmax(-1)

    def spans(self, counts: list[int]) -> list[int]:
        """How many of this pass's tokens lie in each group of its last rows."""
        if not (current := self._pass.get()):
            return [0] * len(counts)
        rows, total = current
        starts = accumulate(counts, initial=total - sum(counts))
        return [end - start for start, end in pairwise(bisect_left(rows, s) for s in starts)]

    def _read(
        self, branches: Branches, openings: Sequence[ImagePrefix], adapted: bool
    ) -> list[Token]:
        tokens, ends = [], []
        for token, opening in zip(branches.roots, openings, strict=True):
            tokens += [token := branches.grow(token) for _ in opening.embeddings[:-1]]
            ends.append(token)
        extra: dict[str, Any] = {}
        if openings[0].deepstack:
            visual = torch.cat([own.visual[:-1, None] for own in openings])
            extra["visual_pos_masks"] = moved(visual, self.device)
            by_layer = zip(
                *([f[own.visual] for f in own.deepstack] for own in openings), strict=True
            )
            extra["deepstack_visual_embeds"] = [moved(torch.cat(f), self.device) for f in by_layer]
        embeddings = moved(torch.cat([own.embeddings[:-1] for own in openings]), self.device)
        positions = moved(torch.cat([own.positions[:, :-1] for own in openings], 1), self.device)
        self.run(branches, tokens, embeddings, positions, adapted, **extra)
        return ends

    def _content(self, opening: ImagePrefix) -> bytes:
        content = opening.embeddings.numpy().tobytes() + opening.positions.numpy().tobytes()
        return hashlib.sha256(content).digest()

    @cachedmethod(lambda self: self._shared, key=_content, lock=lambda self: self._lock)
    def _past(self, opening: ImagePrefix) -> Tensor:
        """Run alone, an image's bits cannot depend on what else is asked."""
        with self._without_training_adapter(), torch.no_grad():
            self._read(branches := Branches(1, self.device), [opening], adapted=False)
        past = branches.past(0)
        return past.half() if past.dtype == torch.float32 else past

    def _room_taken(self, past: Tensor) -> float:
        """At least an equal share, so that one limit bounds both the bytes and the images."""
        if self.remembered_images is None:
            return past.nbytes
        return max(past.nbytes, self._shared.maxsize // max(self.remembered_images, 1))

    @contextmanager
    def _without_training_adapter(self) -> Iterator[None]:
        """PEFT's layers are in the model only while an adapter trains."""
        wrapped = [part for part in self.layers.modules() if hasattr(part, "enable_adapters")]
        for layer in wrapped:
            layer.enable_adapters(False)
        try:
            yield
        finally:
            for layer in wrapped:
                layer.enable_adapters(True)
