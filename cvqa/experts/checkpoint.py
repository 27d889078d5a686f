"""Training's state: its best epoch so far, and a checkpoint that continues to the same bits."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from cvqa.core.errors import CvqaError
from cvqa.storage.tensors import is_stored, read_tensors, write_tensors

_MIN_GAIN = 1e-3
_MOMENTS = ("exp_avg", "exp_avg_sq")


class BestEpoch:
    def __init__(self, weights: Sequence[Tensor], watched: str) -> None:
        self._weights, self._watched = weights, watched
        self.epoch, self._merit, self.kept = 0, -math.inf, self._copy()
        self.history: list[dict[str, float]] = []

    def offer(self, epoch: int, measured: dict[str, float]) -> None:
        """With nothing measured, as in a task without validation rows, the later epoch wins."""
        self.history.append({"epoch": epoch, **measured})
        sign = 1 if self._watched == "score" else -1
        merit = sign * measured[self._watched] if measured else epoch
        if merit > self._merit + _MIN_GAIN:
            self.epoch, self._merit, self.kept = epoch, merit, self._copy()

    def restore(self) -> None:
        for weight, kept in zip(self._weights, self.kept, strict=True):
            weight.data.copy_(kept)

    def _copy(self) -> list[Tensor]:
        return [weight.detach().clone() for weight in self._weights]


@dataclass
class Progress:
    optimizer: torch.optim.Optimizer
    schedule: torch.optim.lr_scheduler.LambdaLR
    best: BestEpoch
    order: Tensor = field(default_factory=lambda: torch.zeros(0))
    """Of the rows in this epoch."""

    @property
    def step(self) -> int:
        return self.schedule.last_epoch

    @property
    def weights(self) -> list[Tensor]:
        return [weight for group in self.optimizer.param_groups for weight in group["params"]]


class Checkpoint:
    """`path` must be named after all that decides the training."""

    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self._seconds, self._saved_at = path, seconds, time.monotonic()
        self._started = self._saved_at

    @property
    def elapsed(self) -> float:
        """Seconds of training, with those that a restored checkpoint had behind it."""
        return time.monotonic() - self._started

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._seconds

    def save(self, at: Progress) -> None:
        tensors = {"order": at.order, "random": torch.get_rng_state()}
        tensors |= {f"best.{place}": weight for place, weight in enumerate(at.best.kept)}
        for place, weight in enumerate(at.weights):
            tensors[f"weight.{place}"] = weight
            tensors |= {f"{k}.{place}": v for k, v in at.optimizer.state.get(weight, {}).items()}
        rates = [group["lr"] for group in at.optimizer.param_groups]
        copies = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
        notes = {"step": at.step, "rates": rates, "history": at.best.history}
        write_tensors(self.path, copies, **notes, elapsed=self.elapsed)
        self._saved_at = time.monotonic()

    @torch.no_grad()
    def restore(self, at: Progress) -> bool:
        """False, with nothing changed, if the file is missing or damaged."""
        try:
            if not is_stored(self.path):
                return False
            tensors, notes = read_tensors(self.path)
        except CvqaError:  # Another run has finished this expert, and removed the file.
            return False
        for measured in notes["history"]:
            at.best.offer(measured.pop("epoch"), measured)
        for place, weight in enumerate(at.best.kept):
            weight.copy_(tensors[f"best.{place}"])
        for place, weight in enumerate(at.weights):
            weight.copy_(tensors[f"weight.{place}"])
            if f"step.{place}" in tensors:
                # Into the weight's own layout, as AdamW makes them.
                moments = {
                    k: torch.empty_like(weight).copy_(tensors[f"{k}.{place}"]) for k in _MOMENTS
                }
                at.optimizer.state[weight] = {"step": tensors[f"step.{place}"], **moments}
        for group, rate in zip(at.optimizer.param_groups, notes["rates"], strict=True):
            group["lr"] = rate
        at.schedule.last_epoch, at.order = notes["step"], tensors["order"]
        torch.set_rng_state(tensors["random"])
        self._started -= notes["elapsed"]
        return True
