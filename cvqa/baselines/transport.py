"""Entropic optimal transport, with the stopping rule of CLT-VQA's code. Tested against POT."""

import math

import torch
from torch import Tensor


def sinkhorn(
    cost: Tensor, columns: Tensor, epsilon: float, tolerance: float = 0.1, rounds: int = 200
) -> Tensor:
    """The plan, shaped as `cost`, from equal rows to `columns`, which sum to 1.

    It works on logarithms, so large costs do not underflow, and gradients flow through every
    round. It stops once the row potentials have moved by less than `tolerance` * `epsilon` in all.
    """
    kernel, log_rows, log_columns = -cost / epsilon, -math.log(len(cost)), columns.log()
    u, v = torch.zeros_like(cost[:, :1]), torch.zeros_like(cost[:1])
    for _ in range(rounds):
        before, u = u, log_rows - (kernel + v).logsumexp(1, keepdim=True)
        v = log_columns - (kernel + u).logsumexp(0, keepdim=True)
        if (u - before).abs().sum() < tolerance:
            break
    return (kernel + u + v).exp()
