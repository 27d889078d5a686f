"""Losses that favour rare answers, with and without replay."""

from dataclasses import dataclass

from cvqa.baselines.er import Er
from cvqa.baselines.method import Method


@dataclass(eq=False)
class Ldam(Method):
    """LDAM (Cao et al., 2019): a cosine head, on which rarer answers must win by wider margins."""

    margin: float

    own_head = "cosine"

    def loss_name(self) -> tuple[str, float]:
        return "ldam", self.margin


@dataclass(eq=False)
class Gcl(Method):
    """GCL (Li et al., 2022): a cosine head, on which rarer answers' logits get more noise."""

    margin: float

    own_head = "cosine"

    def loss_name(self) -> tuple[str, float]:
        return "gcl", self.margin


class ErLdam(Ldam, Er):
    """LDAM with experience replay. Answers are counted over the task's rows and the memory."""


class ErGcl(Gcl, Er):
    """GCL with experience replay. Answers are counted over the task's rows and the memory."""
