"""Running frozen experts on one shared backbone, several in a pass, from any thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

import torch
from torch import Tensor, nn

from cvqa.backbones.base import Backbone, State
from cvqa.experts.consulting import Consultation, HeadConsultation, Shares, WriterConsultation
from cvqa.experts.proposed import Proposals


class ExpertRunner:
    """Adds LoRA's update through hooks. PEFT's active adapter would be shared by all threads.

    A generative expert proposes `own_proposals` answers.
    """

    def __init__(self, backbone: Backbone, own_proposals: int = 1) -> None:
        self.backbone, self._own_proposals = backbone, own_proposals
        self._shares: ContextVar[Shares] = ContextVar("shares", default=())
        for name in backbone.lora_targets():
            backbone.model.get_submodule(name).register_forward_hook(partial(self._adapt, name))

    @torch.no_grad()
    def consult(
        self,
        state: State | Tensor,
        proposals: Proposals,
        shares: Shares,
        images: Tensor | None = None,
    ) -> Consultation:
        """`state` is that at the cut, or the features if a pass within `adapting` has made them.

        `images` are pooled, for the heads that see them.
        """
        if isinstance(state, dict) and not shares[0][0].head:
            writing = self.backbone.writing(state)
            return WriterConsultation(shares, writing, self._own_proposals, self.adapting)
        return HeadConsultation(shares, self.logits(state, proposals, shares, images), proposals)

    @torch.no_grad()
    def logits(
        self,
        state: State | Tensor,
        proposals: Proposals,
        shares: Shares,
        images: Tensor | None = None,
    ) -> list[Tensor]:
        """For each share, the logits of its expert's head (rows, columns), on the CPU."""
        with self.adapting(shares):
            features = state if isinstance(state, Tensor) else self.backbone.top(state)
        logits, start = [], 0
        for expert, count in shares:
            assert expert.head
            rows = slice(start, start := start + count)
            seen = None if images is None else images[rows]
            logits.append(expert.head(features[rows], proposals[rows], seen).cpu())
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
        shares = self._shares.get()
        if not any(counts := self.backbone.spans([count for _, count in shares])):
            return output
        unadapted, *parts = inputs[0].split([len(output) - sum(counts), *counts])
        updates = [
            part @ expert.lora[name][0].T @ expert.lora[name][1].T
            for (expert, _), part in zip(shares, parts, strict=True)
        ]
        return output + torch.cat([torch.zeros_like(output[: len(unadapted)]), *updates])
