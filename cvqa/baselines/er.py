"""Experience replay (Chaudhry et al., 2019): a batch from memory joins each batch of the task."""

from cvqa.baselines.batch import Batch
from cvqa.baselines.method import Method


class Er(Method):
    replays = True

    def backward(self, batch: Batch) -> None:
        super().backward([*batch, *self.recall()])
