"""Keeping the weights of the epoch that did best on validation rows."""

import math
from collections.abc import Sequence

from torch import Tensor

_MIN_GAIN = 1e-3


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
