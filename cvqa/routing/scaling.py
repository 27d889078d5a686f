"""Temperature and vector scaling of one expert's logits (Guo et al., 2017), for soft targets."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import scipy  # It loads its slow optimisers on first use.
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, FiniteFloat
from pydantic.dataclasses import dataclass

from cvqa.core.errors import CvqaError
from cvqa.experts.opinion import Opinion
from cvqa.metrics.columns import Floats

ScalingKind = Literal["none", "temperature", "vector"]

MIN_TEMPERATURE, MAX_TEMPERATURE = 0.1, 10.0
# Standard deviations of the prior that holds vector scaling near the temperature solution. A scale
# multiplies log-probabilities of -5 or so, so the two allow moves of about the same size.
_SCALE_SPREAD, _BIAS_SPREAD = 0.1, 0.5


@dataclass(frozen=True)
class Scaling:
    """z / T, or for vector scaling, scale * log_softmax(z / T) + bias with one of each a column.

    `rows` counts the rows that informed the fit: with none, it is the identity. `at_bound` says
    that T stopped at a limit, as it does when every row is right or the logits are noise.
    """

    kind: ScalingKind = "none"
    temperature: Annotated[FiniteFloat, Field(gt=0)] = 1.0
    at_bound: bool = False
    rows: int = 0
    scale: tuple[FiniteFloat, ...] = ()
    bias: tuple[FiniteFloat, ...] = ()

    def __post_init__(self) -> None:
        if len(self.scale) != len(self.bias):
            raise ValueError("a scaling needs as many scales as biases")

    def apply(self, logits: ArrayLike) -> Floats:
        """Scaled logits, [..., V]. An entry of -inf stays -inf."""
        tempered = np.asarray(logits, dtype=np.float64) / self.temperature
        if not self.scale:
            return tempered
        if tempered.shape[-1] != len(self.scale):
            raise CvqaError(
                f"This scaling is for {len(self.scale)} answers, not {tempered.shape[-1]}."
            )
        present = ~np.isneginf(tempered)
        scaled = _log_softmax(tempered, present) * np.array(self.scale) + np.array(self.bias)
        return np.where(present, scaled, -np.inf)

    def apply_to(self, opinion: Opinion) -> Floats:
        """A row that lists its own answers gets only the temperature: its columns mean nothing."""
        if opinion.listed is None or not self.scale:
            return self.apply(opinion.logits)
        scaled = opinion.logits.astype(np.float64) / self.temperature
        if not opinion.listed.all():
            fixed = np.s_[~opinion.listed, : len(self.scale)]
            scaled[fixed] = self.apply(opinion.logits[fixed])
        return scaled


def fit_scaling(
    kind: ScalingKind, logits: ArrayLike, targets: ArrayLike, fixed: Any = np.s_[:]
) -> Scaling:
    """Minimise -sum_nv q_nv log softmax(scaled logits)_nv, for logits and targets of shape [N, V].

    A logit of -inf marks a column that the row lacks; its target is ignored. A row's q is its
    targets, divided by their sum if that is over 1. So no row counts more than once, and a row of
    zeros, which favours no column, counts for nothing. The loss on these rows never ends above
    that of the unscaled logits.

    `fixed` indexes the rows and columns to which scales and biases are fitted.
    """
    identity = Scaling(kind)
    if kind == "none":
        return identity
    centred, present, weights = _informative_rows(logits, targets)
    if not len(centred):
        return identity
    temperature = _fit_temperature(centred, present, weights)
    at_bound = temperature in (MIN_TEMPERATURE, MAX_TEMPERATURE)
    tempered = Scaling(kind, temperature, at_bound, len(centred))
    if kind == "temperature":
        return tempered
    centred, present, weights = _informative_rows(
        *(np.asarray(a)[fixed] for a in (logits, targets))
    )
    if not len(centred):
        return tempered
    scale, bias = _fit_vector(_log_softmax(centred / temperature, present), present, weights)
    return replace(tempered, scale=tuple(scale.tolist()), bias=tuple(bias.tolist()))


def _informative_rows(
    logits: ArrayLike, targets: ArrayLike
) -> tuple[Floats, NDArray[np.bool_], Floats]:
    """Of the rows with a target: logits that peak at 0 and are 0 if absent, presence, and q."""
    logits, targets = np.asarray(logits, dtype=np.float64), np.asarray(targets, dtype=np.float64)
    if logits.ndim != 2 or logits.shape != targets.shape:
        raise CvqaError(
            f"Logits and targets must both be [rows, answers], not {logits.shape} and "
            f"{targets.shape}."
        )
    valid = ((logits < np.inf) & np.isfinite(targets) & (targets >= 0)).all(axis=1)
    if not valid.all():
        raise CvqaError(
            f"Row {valid.argmin() + 1} has a logit that is NaN or +inf, or a target that is "
            "negative or not finite."
        )
    targets = np.where(np.isfinite(logits), targets, 0)
    informative = targets.any(axis=1)
    logits, targets = logits[informative], targets[informative]
    present = np.isfinite(logits)
    centred = np.where(present, logits - logits.max(axis=1, keepdims=True, initial=-np.inf), 0)
    return centred, present, targets / np.maximum(targets.sum(axis=1, keepdims=True), 1)


def _fit_temperature(logits: Floats, present: NDArray[np.bool_], weights: Floats) -> float:
    # The loss is convex in 1 / T, so find where its slope is 0. A search on the loss itself stops
    # short on an all-correct set, where the loss is flat to within rounding long before the bound.
    def slope(temperature: float) -> float:
        return float(np.sum(_loss(logits / temperature, present, weights)[1] * logits))

    at_one = slope(1.0)
    if at_one == 0:
        return 1.0
    bound = MAX_TEMPERATURE if at_one > 0 else MIN_TEMPERATURE
    if np.sign(slope(bound)) != -np.sign(at_one):
        return bound
    return float(scipy.optimize.brentq(slope, 1.0, bound, xtol=1e-8))


def _fit_vector(
    log_probs: Floats, present: NDArray[np.bool_], weights: Floats
) -> tuple[Floats, Floats]:
    """The most probable scale and bias, each [V], under Gaussian priors around 1 and 0."""

    def unpack(deviations: Floats) -> tuple[Floats, Floats]:
        of_scale, of_bias = deviations.reshape(2, -1)
        return 1 + _SCALE_SPREAD * of_scale, _BIAS_SPREAD * of_bias

    def objective(deviations: Floats) -> tuple[float, Floats]:
        scale, bias = unpack(deviations)
        loss, gradient = _loss(log_probs * scale + bias, present, weights)
        by_scale, by_bias = (gradient * log_probs).sum(axis=0), gradient.sum(axis=0)
        chained = np.concatenate([_SCALE_SPREAD * by_scale, _BIAS_SPREAD * by_bias])
        return loss + float(deviations @ deviations) / 2, chained + deviations

    # Descent from the temperature solution, where the penalty is 0, cannot end above its loss.
    start = np.zeros(2 * log_probs.shape[1])
    return unpack(scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B").x)


def _loss(logits: Floats, present: NDArray[np.bool_], weights: Floats) -> tuple[float, Floats]:
    """The summed cross-entropy, and its gradient by the logits, [N, V]."""
    log_probs = _log_softmax(logits, present)
    gradient = weights.sum(axis=1, keepdims=True) * np.exp(log_probs) * present - weights
    return float(-np.sum(weights * log_probs)), gradient


def _log_softmax(logits: Floats, present: NDArray[np.bool_]) -> Floats:
    """Over the present columns. Absent ones are 0, not -inf, so that products stay finite."""
    peak = logits.max(axis=-1, keepdims=True, where=present, initial=-np.inf)
    shifted = np.subtract(logits, peak, out=np.zeros_like(logits), where=present)
    total = np.exp(shifted).sum(axis=-1, keepdims=True, where=present)
    return (shifted - np.log(np.maximum(total, 1))) * present
