"""The frozen text model that embeds questions for the router."""

import threading
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cvqa.backbones.device import choose_device
from cvqa.backbones.frozen_linear import accelerate
from cvqa.backbones.pretrained import load_frozen
from cvqa.backbones.reading import Reader, rows_in_a_pass
from cvqa.backbones.sources import Source
from cvqa.core.progress import track

_MOST_POSITIONS = 512
_BATCH = 64


class QuestionEncoder:
    def __init__(self, source: Source, pooling: str, device: str) -> None:
        self.model, self.tokenizer = load_frozen("AutoModel", source)
        accelerate(self.model.to(choose_device(device)))
        self._pooling = pooling
        positions = getattr(self.model.config, "max_position_embeddings", _MOST_POSITIONS)
        self._positions = min(positions, self.tokenizer.model_max_length, _MOST_POSITIONS)
        self._tokenizer_lock = threading.Lock()

    @cached_property
    def reader(self) -> Reader:
        return Reader.of(self.tokenizer)

    @torch.no_grad()
    def embed(self, questions: Sequence[str]) -> NDArray[np.float16]:
        """(questions, width). Each distinct question is embedded once.

        One that is too long for the model is read in parts, which count by their tokens.
        """
        distinct = sorted(set(questions), key=lambda question: (len(question), question))
        found: dict[str, NDArray[np.float16]] = {}
        for start in track(range(0, len(distinct), _BATCH), "router embeddings", "batch"):
            batch = distinct[start : start + _BATCH]
            with self._tokenizer_lock:
                text = self.tokenizer(
                    batch,
                    padding=True,
                    truncation=True,
                    max_length=self._positions,
                    return_overflowing_tokens=True,
                    return_tensors="pt",
                )
            parts = text.pop("overflow_to_sample_mapping").bincount().tolist()
            sizes = text["attention_mask"].sum(1, keepdim=True)
            rows = rows_in_a_pass(_BATCH, int(sizes.max()))
            pooled = torch.cat(
                [
                    self._pool({name: own[at : at + rows] for name, own in text.items()})
                    for at in range(0, len(sizes), rows)
                ]
            )
            for question, own, size in zip(
                batch, pooled.split(parts), sizes.split(parts), strict=True
            ):
                found[question] = (own * (size / size.sum())).sum(0).half().numpy()
        return np.stack([found[question] for question in questions])

    def _pool(self, text: dict[str, Tensor]) -> Tensor:
        text = {name: own.to(self.model.device) for name, own in text.items()}
        states, mask = self.model(**text).last_hidden_state, text["attention_mask"][..., None]
        pooled = states[:, 0] if self._pooling == "first" else (states * mask).sum(1) / mask.sum(1)
        return pooled.cpu()
