"""Dark experience replay (Buzzega et al., 2020): remembered rows keep the logits that they had."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cvqa.baselines.batch import Batch, passes
from cvqa.baselines.method import PASS_ROWS, Method


@dataclass(eq=False)
class Der(Method):
    alpha: float

    replays = True

    def begin(self) -> None:
        self.kept = {name: self.kept[name][: len(rows)] for name, rows in self.step.memory.items()}
        self._stored = {
            example: logits
            for name, rows in self.step.memory.items()
            for example, logits in zip(rows, self.kept[name], strict=True)
        }

    def loss(self, batch: Batch) -> Tensor:
        recalled = self.recall()
        new, old = self.logits([*batch, *recalled]).split([len(batch), len(recalled)])
        return self.task_loss(new, batch) + self.alpha * self.drift(old, recalled)

    def drift(self, logits: Tensor, recalled: Batch) -> Tensor | float:
        """The mean squared change, over the columns that existed when each row was stored."""
        pairs = zip(logits, (self._stored[example] for example in recalled), strict=True)
        errors = [(now[: len(then)] - then).square().mean() for now, then in pairs]
        return torch.stack(errors).mean() if errors else 0.0

    @torch.no_grad()
    def finish(self) -> None:
        if rows := self.step.to_remember:
            size = len(self.head.vocabulary)
            logits = [self.logits(batch)[:, :size] for batch in passes(rows, PASS_ROWS)]
            self.kept[rows[0][0].name] = torch.cat(logits)
