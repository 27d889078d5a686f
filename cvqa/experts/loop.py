"""The one training loop: of experts, baselines and the multiple-choice mixture."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_
from torch.optim.lr_scheduler import LambdaLR

from cvqa.core.batching import chunks
from cvqa.core.errors import CvqaError
from cvqa.core.progress import progress_bar
from cvqa.experts.checkpoint import BestEpoch, Checkpoint, Progress
from cvqa.experts.heads import Head
from cvqa.experts.params import ExpertParams
from cvqa.storage.costs import peak_resident_bytes

_STEPS_BETWEEN_CHECKS = 100


@dataclass(frozen=True, kw_only=True)
class Optimization:
    """How the weights are trained, whatever their loss is."""

    optimizer: torch.optim.Optimizer
    decay: Callable[[int, int], float]
    """The share of the learning rate at step i of the n steps after the warm-up."""
    max_warm_up: int
    """The learning rate rises linearly for a tenth of the steps, or this many."""
    max_gradient_norm: float
    batch_size: int
    epochs: int
    head_epochs: int = 0
    """In which the head learns alone, before the others."""
    stop_on: str = "loss"
    patience: float = math.inf
    untrained_competes: bool = True
    """Whether the starting weights are kept if no epoch beats them on the validation rows."""

    def schedule(self, steps: int) -> LambdaLR:
        warm_up = min(self.max_warm_up, steps // 10)

        def share(step: int) -> float:
            if step < warm_up:
                return (step + 1) / (warm_up + 1)
            return self.decay(step - warm_up, steps - warm_up)

        return LambdaLR(self.optimizer, share)


class Learner(ABC):
    """What is trained, and on which rows."""

    label: str
    optimization: Optimization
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


def fit(learner: Learner, checkpoint: Checkpoint | None = None) -> dict[str, Any]:
    """Leave the best epoch's weights in place, and return what each epoch scored."""
    optimization = learner.optimization
    per_epoch = math.ceil(learner.train_rows / optimization.batch_size)
    steps = (optimization.head_epochs + optimization.epochs) * per_epoch
    optimizer, schedule = optimization.optimizer, optimization.schedule(steps)
    at = Progress(optimizer, schedule, best := BestEpoch(learner.changing, optimization.stop_on))

    norms: list[Tensor] = []

    def check_norms() -> None:
        """Not at every step, since reading a number makes the host wait for the device."""
        if norms and not torch.stack(norms).isfinite().all():
            raise CvqaError(f"{learner.label} diverged: {learner.advice}")
        norms.clear()

    def train_until(end: int, head_only: bool) -> None:
        while at.step < end:
            if not (started := at.step % per_epoch):
                at.order = torch.randperm(learner.train_rows)
            batches = list(chunks(at.order.tolist(), optimization.batch_size))[started:]
            optimizer.zero_grad()
            for _ in learner.gradients(batches, head_only, lambda: at.step / steps):
                norms.append(clip_grad_norm_(at.weights, optimization.max_gradient_norm))
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
                bar.update(not head_only)
                if checkpoint and checkpoint.due:
                    check_norms()
                    checkpoint.save(at)
                elif len(norms) == _STEPS_BETWEEN_CHECKS:
                    check_norms()
            check_norms()

    @torch.no_grad()
    def offer(epoch: int, head_only: bool) -> None:
        if all(found["epoch"] != epoch for found in best.history):  # A resumed run may have.
            best.offer(epoch, learner.validate(head_only) if learner.has_validation else {})

    if checkpoint and checkpoint.restore(at):
        print(f"{learner.label}: resuming at step {at.step} of {steps}.")
    if learner.has_validation and optimization.untrained_competes:
        offer(0, head_only=True)
    head_steps = optimization.head_epochs * per_epoch
    slow_done = max(at.step - head_steps, 0)
    with progress_bar(learner.label, steps - head_steps, "step", initial=slow_done) as bar:
        with learner.head_alone():
            train_until(head_steps, head_only=True)
        if not optimization.epochs:
            offer(1, head_only=True)
        for epoch in range(1, optimization.epochs + 1):
            train_until(head_steps + epoch * per_epoch, head_only=False)
            offer(epoch, head_only=False)
            if epoch - best.epoch >= optimization.patience:
                break
    best.restore()
    return {"best_epoch": best.epoch, "validation": best.history}


def expert_optimization(
    body: Sequence[Tensor], head: Head | None, params: ExpertParams
) -> Optimization:
    """AdamW with a linear decay to 0. `body` holds the weights that train, besides the head's."""
    groups: list[dict[str, Any]] = [{"params": body, "lr": params.learning_rate}]
    if head:
        groups += [
            {
                "params": [weight],
                "lr": params.head_learning_rate * head.paces.get(name, 1),
                "weight_decay": head.decays.get(name, params.weight_decay),
            }
            for name, weight in head.named_parameters()
        ]
    return Optimization(
        optimizer=torch.optim.AdamW(groups, eps=1e-6, weight_decay=params.weight_decay),
        decay=lambda step, steps: (steps - step) / steps,
        max_warm_up=50,
        max_gradient_norm=5.0,
        batch_size=params.batch_size,
        epochs=params.epochs,
        head_epochs=params.head_epochs if head else 0,
        stop_on=params.stop_on,
        patience=params.patience,
        untrained_competes=bool(head) and params.head == "pretrained",
    )


def peak_bytes(device: torch.device) -> int | None:
    """The most memory that this process has held: the GPU's on CUDA, and else the machine's."""
    on_cuda = device.type == "cuda"
    return torch.cuda.max_memory_allocated(device) if on_cuda else peak_resident_bytes()
