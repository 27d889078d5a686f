"""Gradient episodic memory (Lopez-Paz and Ranzato, 2017): no step may raise an old task's loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from cvqa.baselines.batch import Batch, sample
from cvqa.baselines.method import Method, gradients

_RIDGE = 1e-3


@dataclass(eq=False)
class Gem(Method):
    margin: float

    replays = True

    def backward(self, batch: Batch) -> None:
        super().backward(batch)
        if not self.step.memory:
            return
        weights = [weight for weight in self.weights().values() if weight.grad is not None]
        recalled = (sample(rows, self.params.batch_size) for rows in self.step.memory.values())
        old = [_flat(gradients(self.loss(rows), weights)) for rows in recalled]
        own = _flat([weight.grad for weight in weights if weight.grad is not None])
        pieces = project(own, torch.stack(old), self.margin).split([w.numel() for w in weights])
        for weight, piece in zip(weights, pieces, strict=True):
            weight.grad = piece.view_as(weight)


def project(gradient: Tensor, old: Tensor, margin: float) -> Tensor:
    """g + G'v, for the v >= `margin` that minimises v'(GG' + ridge)v / 2 + (Gg)'v.

    That is the dual of finding the nearest gradient that opposes no row of G, (tasks, weights).
    """
    agreement = (old @ gradient).cpu().double().numpy()
    if not (agreement < 0).any():
        return gradient
    gram = (old @ old.T).cpu().double().numpy()
    # With v = margin + u and gram + ridge = R'R, it is least squares in u >= 0.
    values, vectors = np.linalg.eigh(gram)
    root = (vectors * np.sqrt(values.clip(min=0) + _RIDGE)).T
    extra, _ = nnls(root, -np.linalg.solve(root.T, agreement) - margin * root.sum(axis=1))
    return gradient + torch.tensor(margin + extra).to(old) @ old


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])
