"""Cue-free inference: the one function that validation, evaluation and prediction answer with."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch.nn.functional import pad

from cvqa.choice.examples import Questions
from cvqa.choice.mixture import Mixture

Floats = NDArray[np.float32]

_BATCH = 256


@dataclass(frozen=True)
class Scored:
    logits: Floats
    """(rows, the most options), -inf where a row has fewer."""
    per_token: Floats
    """The untrained backbone's log-probability for each token of an option, in the same places."""
    cosines: Floats
    """Between the untrained backbone's feature and each option, likewise."""
    gates: Floats
    """(rows, experts): the student's, over all experts."""
    chosen: NDArray[np.intp]
    """(rows, top_k)"""
    pooled: Floats
    """(rows, width)"""

    def probabilities(
        self, temperature: float, options: Sequence[Sequence[str]]
    ) -> list[list[float]]:
        shares = softmax(self.logits.astype(np.float64) / temperature, axis=1)
        return [row[: len(own)].tolist() for row, own in zip(shares, options, strict=True)]


@torch.no_grad()
def score_options(mixture: Mixture, questions: Questions) -> Scored:
    most = max(map(len, questions.options))
    parts = []
    for rows in torch.arange(len(questions)).split(_BATCH):
        found = mixture(inputs := questions.inputs(rows))
        room = 0, most - found.logits.shape[1]
        by_option = found.logits, inputs.per_token, mixture.untrained_cosines(inputs)
        scores = (pad(own, room, value=-torch.inf) for own in by_option)
        parts.append((*scores, found.student.softmax(-1), found.chosen, found.pooled))
    return Scored(*(torch.cat(column).numpy() for column in zip(*parts, strict=True)))


def ranking(scores: Sequence[float], options: Sequence[str]) -> list[int]:
    """Best first. A tie goes by the text, so that the order of the options cannot decide it."""
    return sorted(range(len(options)), key=lambda place: (-scores[place], options[place]))
