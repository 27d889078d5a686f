"""Elastic weight consolidation (Kirkpatrick et al., 2017), with one running Fisher diagonal."""

import torch

from cvqa.baselines.anchored import Anchored
from cvqa.baselines.batch import sample


class Ewc(Anchored):
    def finish(self) -> None:
        # One row at a time: the square of a batch's gradient is not the mean of the rows' squares.
        alone = ([example] for example in sample(self.step.train, self.rows))
        losses = (self.task_loss(self.logits(batch), batch) for batch in alone)
        self.anchor(losses, torch.square, old=1, new=1)
