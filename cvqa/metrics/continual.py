"""Metrics of a task stream.

`matrix[step, task]` is the accuracy on a task after a step, and NaN where task > step. The last
row is the one that is judged, so `matrix[: step + 1]` gives the figures of an earlier step. Results
have the matrix's unit. A task without test rows is NaN throughout, and is left out of every mean.
"""

import numpy as np
from numpy.typing import ArrayLike

from cvqa.core.errors import CvqaError
from cvqa.metrics.columns import Floats


def micro_accuracy(matrix: ArrayLike, sizes: ArrayLike) -> float | None:
    """Final accuracy over questions: sum_i N_i S[T, i] / sum_i N_i, with `sizes` N of shape [T]."""
    return _mean(_learned(matrix)[-1], sizes)


def macro_accuracy(matrix: ArrayLike) -> float | None:
    """Final accuracy over tasks: mean_i S[T, i]."""
    return _mean(_learned(matrix)[-1], None)


def forgetting(matrix: ArrayLike, sizes: ArrayLike | None = None) -> float | None:
    """The mean over i < T of max_{i <= j < T} S[j, i] - S[T, i], weighted by `sizes` if given.

    The last step is not in the maximum, so this is negative when that step improved old tasks.
    """
    accuracy = _learned(matrix)
    if len(accuracy) == 1:
        return None
    best = np.fmax.reduce(accuracy[:-1, :-1], axis=0)
    return _mean(best - accuracy[-1, :-1], sizes)


def backward_transfer(matrix: ArrayLike) -> float | None:
    """The mean over i < T of S[T, i] - S[i, i]."""
    accuracy = _learned(matrix)
    return _mean((accuracy[-1] - accuracy.diagonal())[:-1], None)


def _learned(matrix: ArrayLike) -> Floats:
    """The square [T, T] of the tasks learned so far, with NaN for any not yet seen at a step."""
    accuracy = np.asarray(matrix, dtype=np.float64)
    if accuracy.ndim != 2 or not 0 < accuracy.shape[0] <= accuracy.shape[1]:
        raise CvqaError(
            f"An accuracy matrix has a row a step and a column a task, not shape {accuracy.shape}."
        )
    steps = len(accuracy)
    return np.where(np.tri(steps, dtype=bool), accuracy[:, :steps], np.nan)


def _mean(values: Floats, sizes: ArrayLike | None) -> float | None:
    weights = np.ones(len(values)) if sizes is None else np.asarray(sizes, dtype=np.float64)
    if len(weights) < len(values):
        raise CvqaError(f"Only {len(weights)} task sizes were given for {len(values)} tasks.")
    weights = np.where(np.isnan(values), 0, weights[: len(values)])
    return float(weights @ np.nan_to_num(values) / weights.sum()) if weights.any() else None
