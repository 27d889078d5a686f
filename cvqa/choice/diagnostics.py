"""How a router behaves. `gates` is (rows, experts), and `chosen` is (rows, top_k)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray


def selection(chosen: ArrayLike, experts: int) -> NDArray[np.bool_]:
    """(rows, experts): whether each expert ran."""
    return np.eye(experts, dtype=bool)[np.asarray(chosen)].any(axis=1)


def sharpness(gates: ArrayLike, chosen: ArrayLike) -> float | None:
    """The mean gate of the chosen experts less that of the others (Eq. 12). None if all run."""
    gates = np.asarray(gates, np.float64)
    ran = selection(chosen, gates.shape[1])
    return None if ran.all() else float(gates[ran].mean() - gates[~ran].mean())


def routing_variance(gates: ArrayLike, categories: Sequence[str]) -> float:
    """Each gate's variance within a category, averaged over experts (Eq. 13) and questions."""
    gates, names = np.asarray(gates, np.float64), np.asarray(categories)
    parts = [gates[names == name] for name in np.unique(names)]
    return float(sum(len(part) * part.var(axis=0).mean() for part in parts) / len(gates))


def similarity(pooled: ArrayLike, direction: ArrayLike) -> NDArray[np.float64]:
    """Each row's cosine of the experts' output with the correct answer's direction (Eq. 11)."""
    pooled, direction = np.asarray(pooled, np.float64), np.asarray(direction, np.float64)
    lengths = np.linalg.norm(pooled, axis=1) * np.linalg.norm(direction, axis=1)
    return (pooled * direction).sum(axis=1) / np.maximum(lengths, 1e-12)
