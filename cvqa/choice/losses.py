"""CoGR-MoE's objective (Eq. 10). Each term is a mean over rows."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cvqa.choice.mixture import Outputs
from cvqa.choice.params import MixtureParams


@dataclass(frozen=True)
class Targets:
    answer: Tensor
    """(rows,): the correct option."""
    positive: Tensor
    """(rows, options, width): the mean embedding of each option's positive cues."""
    negative: Tensor
    uncertainty: Tensor
    """(rows, options)"""

    def correct(self, values: Tensor) -> Tensor:
        """The correct option's part of (rows, options, ...)."""
        return values[torch.arange(len(values), device=values.device), self.answer]


def total_loss(outputs: Outputs, targets: Targets, params: MixtureParams) -> Tensor:
    return (
        main_loss(outputs.logits, targets, params.loss)
        + params.contrast * contrastive_loss(outputs.representations, outputs.logits, targets)
        + params.distillation * distillation_loss(outputs.teacher, outputs.student)
    )


def main_loss(logits: Tensor, targets: Targets, kind: str) -> Tensor:
    """sum_j BCE(logit_j, y_j) / (1 + unc_j) (Eq. 8), or softmax cross-entropy / (1 + unc_a)."""
    weights = 1 / (1 + targets.uncertainty)
    if kind == "softmax":
        return -targets.correct(weights * logits.log_softmax(-1).nan_to_num(neginf=0)).mean()
    labels, present = functional.one_hot(targets.answer, logits.shape[1]), logits > -torch.inf
    losses = functional.binary_cross_entropy_with_logits(
        logits.masked_fill(~present, 0), labels.float(), reduction="none"
    )
    return (losses * weights * present).sum(-1).mean()


def contrastive_loss(representations: Tensor, logits: Tensor, targets: Targets) -> Tensor:
    """cos(h_wrong, c_a-) - cos(h_correct, c_a+) (Eq. 9, before its weight).

    h_wrong is the mean of the wrong options' representations, under a softmax of their logits.
    """
    shares = logits.detach().scatter(1, targets.answer[:, None], -torch.inf).softmax(-1)
    wrong, right = (shares[:, None] @ representations)[:, 0], targets.correct(representations)
    toward = functional.cosine_similarity(right, targets.correct(targets.positive))
    away = functional.cosine_similarity(wrong, targets.correct(targets.negative))
    return (away - toward).mean()


def distillation_loss(teacher: Tensor, student: Tensor) -> Tensor:
    """KL(g_T || g_S) (Eq. 5). Were the teacher not held fixed, it would learn to ignore s_a."""
    target = teacher.detach().log_softmax(-1)
    return (target.exp() * (target - student.log_softmax(-1))).sum(-1).mean()
