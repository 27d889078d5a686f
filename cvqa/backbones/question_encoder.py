"""The frozen text model that embeds questions for the router."""

import threading
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from cvqa.backbones.device import choose_device
from cvqa.backbones.frozen_linear import accelerate
from cvqa.backbones.pretrained import load_frozen
from cvqa.backbones.sources import Source
from cvqa.core.progress import track

_MAX_TOKENS = 64
_BATCH = 64


class QuestionEncoder:
    def __init__(self, source: Source, pooling: str, device: str) -> None:
        self.model, self.tokenizer = load_frozen("AutoModel", source)
        accelerate(self.model.to(choose_device(device)))
        self._pooling = pooling
        self._tokenizer_lock = threading.Lock()

    @torch.no_grad()
    def embed(self, questions: Sequence[str]) -> NDArray[np.float16]:
        """(questions, width). Each distinct question is embedded once."""
        distinct = sorted(set(questions), key=lambda question: (len(question), question))
        found: dict[str, NDArray[np.float16]] = {}
        for start in track(range(0, len(distinct), _BATCH), "router embeddings", "batch"):
            batch = distinct[start : start + _BATCH]
            with self._tokenizer_lock:
                text = self.tokenizer(
                    batch,
                    padding=True,
                    truncation=True,
                    max_length=_MAX_TOKENS,
                    return_tensors="pt",
                ).to(self.model.device)
            states, mask = self.model(**text).last_hidden_state, text["attention_mask"][..., None]
            pooled = (
                states[:, 0] if self._pooling == "first" else (states * mask).sum(1) / mask.sum(1)
            )
            found.update(zip(batch, pooled.half().cpu().numpy(), strict=True))
        return np.stack([found[question] for question in questions])
