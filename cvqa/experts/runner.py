"""Running frozen experts on one shared backbone, several in a pass, from any thread."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

import torch
from torch import Tensor, nn

from cvqa.backbones.base import Backbone, State
from cvqa.experts.heads import Proposals
from cvqa.experts.saving import Expert

Shares = Sequence[tuple[Expert, int]]
"""Experts, each with the number of consecutive rows of the batch that go to it."""


class ExpertRunner:
    """Adds LoRA's update through hooks. PEFT's active adapter would be shared by all threads."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self._shares: ContextVar[Shares] = ContextVar("shares", default=())
        for name in backbone.lora_targets():
            backbone.model.get_submodule(name).register_forward_hook(partial(self._adapt, name))

    @torch.no_grad()
    def logits(self, state: State | Tensor, proposals: Proposals, shares: Shares) -> list[Tensor]:
        """For each share, its expert's logits (rows, columns), on the CPU.

        `state` is that at the cut, or the features if a pass within `adapting` has made them.
        """
        with self.adapting(shares):
            features = state if isinstance(state, Tensor) else self.backbone.top(state)
        logits, start = [], 0
        for expert, count in shares:
            rows = slice(start, start := start + count)
            logits.append(expert.head(features[rows], proposals[rows]).cpu())
        return logits

    @contextmanager
    def adapting(self, shares: Shares) -> Iterator[None]:
        """The shares are a batch's last rows. Any rows before them stay unadapted."""
        token = self._shares.set(shares)
        try:
            yield
        finally:
            self._shares.reset(token)

    def _adapt(self, name: str, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        if not (shares := self._shares.get()):
            return output
        counts = [count for _, count in shares]
        unadapted, *parts = inputs[0].split([len(output) - sum(counts), *counts])
        updates = [
            part @ expert.lora[name][0].T @ expert.lora[name][1].T
            for (expert, _), part in zip(shares, parts, strict=True)
        ]
        return output + torch.cat([torch.zeros_like(output[: len(unadapted)]), *updates])
