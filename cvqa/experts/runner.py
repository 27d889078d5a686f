"""Running frozen experts on one shared backbone, several in a pass, from any thread."""

from collections.abc import Sequence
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
    def logits(self, state: State, proposals: Proposals, shares: Shares) -> list[Tensor]:
        """For each share, its expert's logits (rows, columns), on the CPU."""
        token = self._shares.set(shares)
        try:
            features = self.backbone.top(state)
        finally:
            self._shares.reset(token)
        logits, start = [], 0
        for expert, count in shares:
            rows = slice(start, start := start + count)
            logits.append(expert.head(features[rows], proposals[rows]).cpu())
        return logits

    def _adapt(self, name: str, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        if not (shares := self._shares.get()):
            return output
        parts = inputs[0].split([count for _, count in shares])
        updates = [
            part @ expert.lora[name][0].T @ expert.lora[name][1].T
            for (expert, _), part in zip(shares, parts, strict=True)
        ]
        return output + torch.cat(updates)
