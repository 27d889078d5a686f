"""DER++ (Buzzega et al., 2020): DER, and the task loss on a second batch from memory."""

from dataclasses import dataclass

from torch import Tensor

from cvqa.baselines.batch import Batch
from cvqa.baselines.der import Der


@dataclass(eq=False)
class Derpp(Der):
    beta: float

    def loss(self, batch: Batch) -> Tensor:
        dark, labelled = self.recall(), self.recall()
        logits = self.logits([*batch, *dark, *labelled])
        new, of_dark, of_labelled = logits.split([len(batch), len(dark), len(labelled)])
        loss = self.task_loss(new, batch) + self.alpha * self.drift(of_dark, dark)
        return loss + self.beta * self.task_loss(of_labelled, labelled) if labelled else loss
