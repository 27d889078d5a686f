"""The final calibrator: from the pooled probability of an answer to its expected score."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from cvqa.routing.tables import Floats

_EDGE = 1e-4
_MIN_SLOPE = 0.05
# A Gaussian prior of this precision around the identity decides only where rows are very few.
_PRIOR_PRECISION = 1.0


@dataclass(frozen=True)
class Calibrator:
    """sigmoid(slope * logit(p) + intercept). The slope is positive, so order is kept."""

    slope: float = 1.0
    intercept: float = 0.0

    def apply(self, probability: Floats) -> Floats:
        if self == Calibrator():
            return probability
        return expit(self.slope * _log_odds(probability) + self.intercept)

    @classmethod
    def fit(cls, probability: Floats, score: Floats, weight: Floats) -> Self:
        """Weighted logistic regression on soft scores; all three are (rows,)."""
        if weight.any():  # Against the prior, rows count as their effective number.
            weight = weight * weight.sum() / (weight @ weight)
        design = np.stack([_log_odds(probability), np.ones(len(score))], axis=1)
        identity = np.array([1.0, 0.0])

        def loss(point: Floats) -> tuple[float, Floats]:
            logits, offset = design @ point, point - identity
            value = weight @ (np.logaddexp(0, logits) - score * logits)
            gradient = (weight * (expit(logits) - score)) @ design
            return (
                value + _PRIOR_PRECISION * offset @ offset / 2,
                gradient + _PRIOR_PRECISION * offset,
            )

        best = minimize(loss, identity, jac=True, bounds=[(_MIN_SLOPE, None), (None, None)])
        return cls(*best.x.tolist())


def _log_odds(probability: Floats) -> Floats:
    return logit(probability.clip(_EDGE, 1 - _EDGE))
