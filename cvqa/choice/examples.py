"""Questions, options and cues as tensors, from which batches are padded."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize
from torch.nn.utils.rnn import pad_sequence

from cvqa.backbones.base import Backbone
from cvqa.backbones.device import moved
from cvqa.choice.mixture import Inputs, Targets
from cvqa.core.errors import CvqaError
from cvqa.storage.parquet import column_matrix


class WordEmbedder:
    """Texts as vectors: the mean of the backbone's own embeddings of their tokens.

    It is a table look-up, so that prediction needs no text model besides the backbone.
    """

    def __init__(self, backbone: Backbone) -> None:
        self._backbone, self.device = backbone, backbone.device
        self._table = backbone.word_embeddings.float().cpu()
        # All tokens share a large part, which would make any two texts look alike.
        self._centre = self._table.mean(0)
        if self._table.shape[1] != backbone.width:
            raise CvqaError(f"{backbone.source.name}'s words and features differ in width.")

    def embed(self, texts: Sequence[str]) -> Tensor:
        """(texts, width), each of length 1."""
        if not texts:
            return torch.zeros(0, len(self._centre))
        tokens = self._backbone.inner_tokens(texts)
        starts = torch.tensor([0, *map(len, tokens)]).cumsum(0)[:-1]
        return normalize(embedding_bag(torch.cat(tokens), self._table, starts) - self._centre)

    def lengths(self, texts: Sequence[str]) -> Tensor:
        """In tokens, with the end mark."""
        return torch.tensor([len(ids) + 1 for ids in self._backbone.inner_tokens(texts)])


class EmbeddedQuestions:
    """What inference reads. All rows' options lie in one list, so that any number will do."""

    def __init__(
        self,
        features: Tensor,
        options: Sequence[Sequence[str]],
        likelihoods: Sequence[Sequence[float] | None],
        words: WordEmbedder,
    ) -> None:
        self.features, self.options = features.float(), options
        self.vectors = words.embed(texts := [text for own in options for text in own])
        pairs = zip(options, likelihoods, strict=True)
        self._likelihoods = torch.tensor(
            [v for own, known in pairs for v in known or [0.0] * len(own)]
        )
        self._per_token = self._likelihoods / words.lengths(texts)
        self._places = torch.arange(len(self.vectors)).split(list(map(len, options)))

    @classmethod
    def of(cls, rows: pa.Table, features: pa.Table, words: WordEmbedder) -> Self:
        if not rows["id"].equals(features["id"]):
            raise CvqaError("the features belong to other questions. Run `dvc repro`.")
        fused = torch.tensor(column_matrix(features["fused"]))
        return cls(fused, rows["options"].to_pylist(), features["likelihoods"].to_pylist(), words)

    def __len__(self) -> int:
        return len(self.features)

    def places(self, rows: Tensor) -> Tensor:
        """(rows, options): where each option lies in the list, or -1 for padding."""
        own = [self._places[row] for row in rows.tolist()]
        return pad_sequence(own, batch_first=True, padding_value=-1)

    def inputs(self, rows: Tensor, device: torch.device) -> Inputs:
        at = self.places(rows)
        likelihoods = self._likelihoods[at], self._per_token[at]
        parts = self.features[rows], self.vectors[at], *likelihoods, at >= 0
        return Inputs(*(moved(part, device) for part in parts))


class CuedQuestions:
    """What only training and the studies read: the answers to `questions`, and their cues."""

    def __init__(
        self, questions: EmbeddedQuestions, rows: pa.Table, cues: pa.Table, words: WordEmbedder
    ) -> None:
        self.questions, self._cues = questions, cues
        self._answers = torch.tensor(rows["answer"].to_numpy()).long()
        ids = np.repeat(rows["id"].to_numpy(), list(map(len, questions.options)))
        texts = [text for own in questions.options for text in own]
        if cues["id"].to_pylist() != ids.tolist() or cues["option"].to_pylist() != texts:
            raise CvqaError("the cues belong to other questions. Run `dvc repro`.")
        # Without positive cues, an option's own text stands in, as it does at inference.
        positive = _mean_vectors(cues["positive"], words)
        self.positive = torch.where(positive.any(1, keepdim=True), positive, questions.vectors)
        self.negative = _mean_vectors(cues["negative"], words)

    def answer_differences(self) -> Tensor:
        """(rows, width): the correct option's positive cues less its negative ones."""
        at = self.questions.places(torch.arange(len(self.questions))).gather(
            1, self._answers[:, None]
        )
        return self.positive[at[:, 0]] - self.negative[at[:, 0]]

    def targets(self, rows: Tensor, device: torch.device, uncertainty: str = "none") -> Targets:
        at = self.questions.places(rows)
        found = torch.zeros(at.shape)
        if uncertainty != "none":
            column = self._cues["variance" if uncertainty == "variance" else "uncertainty"]
            found = torch.tensor(column.to_numpy()[at.numpy()])
        parts = self._answers[rows], self.positive[at], self.negative[at], found
        return Targets(*(moved(part, device) for part in parts))


def in_split(split: str, rows: pa.Table, features: pa.Table) -> tuple[pa.Table, pa.Table]:
    chosen = pc.equal(rows["split"], split)
    return rows.filter(chosen), features.filter(chosen)


def _mean_vectors(column: pa.ChunkedArray, words: WordEmbedder) -> Tensor:
    """The mean embedding of each option's cues, in their first wording; zeros if it has none."""
    cues = column.to_pylist()
    vectors = words.embed([wordings[0] for own in cues for wordings in own])
    counts = torch.tensor(list(map(len, cues)))
    totals = torch.zeros(len(cues), vectors.shape[1])
    totals.index_add_(0, torch.arange(len(cues)).repeat_interleave(counts), vectors)
    return totals / counts.clamp(min=1)[:, None]
