"""LDAM (Cao et al., 2019): a cosine head, on which rarer answers must win by wider margins."""

from dataclasses import dataclass

from cvqa.baselines.method import Method


@dataclass(eq=False)
class Ldam(Method):
    margin: float

    own_head = "cosine"

    def loss_name(self) -> tuple[str, float]:
        return "ldam", self.margin
