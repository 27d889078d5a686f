"""The one training loop of experts and baselines: the head alone, then all, with early stopping."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from cvqa.core.batching import chunks
from cvqa.core.errors import CvqaError
from cvqa.core.progress import progress_bar
from cvqa.experts.checkpoint import Checkpoint, Progress
from cvqa.experts.early_stopping import BestEpoch
from cvqa.experts.heads import Head
from cvqa.experts.optimizing import MAX_GRADIENT_NORM, adamw
from cvqa.experts.params import ExpertParams


class Learner(ABC):
    label: str
    head: Head
    body: list[Tensor]
    """The weights that train, besides the head's."""
    changing: list[Tensor]
    """All that early stopping must take back."""
    train_rows: int
    has_validation: bool
    advice: str
    """What to do if training diverges."""

    @abstractmethod
    def gradients(
        self, batches: Sequence[Sequence[int]], head_only: bool, done: Callable[[], float]
    ) -> Iterator[None]:
        """Leave each batch's gradient on the weights, then yield. `done` is the share of steps."""

    @abstractmethod
    def validate(self, head_only: bool) -> dict[str, float]: ...

    def head_alone(self) -> AbstractContextManager[None]:
        return nullcontext()


def fit(
    learner: Learner, params: ExpertParams, checkpoint: Checkpoint | None = None
) -> dict[str, Any]:
    """Leave the best epoch's weights in place, and return what each epoch scored."""
    weights = [*learner.body, *learner.head.parameters()]
    per_epoch = math.ceil(learner.train_rows / params.batch_size)
    steps = (params.head_epochs + params.epochs) * per_epoch
    optimizer, schedule = adamw(learner.body, learner.head, params, steps)
    at = Progress(optimizer, schedule, best := BestEpoch(learner.changing, params.stop_on))

    def train_until(end: int, head_only: bool) -> None:
        while at.step < end:
            if not (started := at.step % per_epoch):
                at.order = torch.randperm(learner.train_rows)
            batches = list(chunks(at.order.tolist(), params.batch_size))[started:]
            optimizer.zero_grad()
            for _ in learner.gradients(batches, head_only, lambda: at.step / steps):
                if not torch.nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM).isfinite():
                    raise CvqaError(f"{learner.label} diverged: {learner.advice}")
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
                bar.update(not head_only)
                if checkpoint:
                    checkpoint.save_if_due(at)

    @torch.no_grad()
    def offer(epoch: int, head_only: bool) -> None:
        if all(found["epoch"] != epoch for found in best.history):  # A resumed run may have.
            best.offer(epoch, learner.validate(head_only) if learner.has_validation else {})

    if checkpoint and checkpoint.restore(at):
        print(f"{learner.label}: resuming at step {at.step} of {steps}.")
    if learner.has_validation and params.head == "pretrained":  # Untrained, it competes too.
        offer(0, head_only=True)
    head_steps = params.head_epochs * per_epoch
    slow_done = max(at.step - head_steps, 0)
    with progress_bar(learner.label, steps - head_steps, "step", initial=slow_done) as bar:
        with learner.head_alone():
            train_until(head_steps, head_only=True)
        if not params.epochs:
            offer(1, head_only=True)
        for epoch in range(1, params.epochs + 1):
            train_until(head_steps + epoch * per_epoch, head_only=False)
            offer(epoch, head_only=False)
            if epoch - best.epoch >= params.patience:
                break
    best.restore()
    return {"best_epoch": best.epoch, "validation": best.history}
