"""GCL (Li et al., 2022): a cosine head, on which rarer answers' logits get more noise."""

from dataclasses import dataclass

from cvqa.baselines.method import Method


@dataclass(eq=False)
class Gcl(Method):
    margin: float

    own_head = "cosine"

    def loss_name(self) -> tuple[str, float]:
        return "gcl", self.margin
