"""Memory-aware synapses (Aljundi et al., 2018): a weight matters as much as it moves the output."""

import torch

from cvqa.baselines.anchored import Anchored
from cvqa.baselines.batch import sample
from cvqa.core.batching import chunks


class Mas(Anchored):
    def finish(self) -> None:
        batches = chunks(sample(self.step.train, self.rows), self.params.batch_size)
        outputs = (self.logits(batch)[:, : len(self.head.vocabulary)] for batch in batches)
        norms = (logits.square().sum(-1).mean() for logits in outputs)
        self.anchor(norms, torch.abs, old=0.5, new=0.5 if self.step.number else 1)
