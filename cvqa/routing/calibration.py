"""What each step fits on held-out rows: its expert's scaling, a calibrator and a threshold."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cvqa.experts.vocabulary import Vocabulary
from cvqa.routing.abstention import Threshold, choose_threshold
from cvqa.routing.buffer import calibration_rows, thinned
from cvqa.routing.calibrator import Calibrator
from cvqa.routing.mixture import Mixture
from cvqa.routing.params import AbstainParams, AggregateParams, RouterParams
from cvqa.routing.router import Router
from cvqa.routing.scaling import Scaling, ScalingKind, fit_scaling
from cvqa.routing.tables import Floats, Tables


@dataclass(frozen=True)
class Calibration:
    """One step's. `scaling` is that of the step's own expert, and never changes afterwards."""

    scaling: Scaling
    calibrator: Calibrator
    threshold: Threshold | None
    """On the pooled probability. None if no risk was named."""
    rows: int

    def abstains(self, probability: Floats) -> NDArray[np.bool_]:
        """If a risk was named but could not be certified, no answer is vouched for."""
        if self.threshold is None:
            return np.zeros(len(probability), bool)
        return probability < (np.inf if self.threshold.value is None else self.threshold.value)

    def to_json(self) -> dict[str, Any]:
        return {
            "scaling": self.scaling.to_json(),
            "calibrator": asdict(self.calibrator),
            "threshold": self.threshold and self.threshold.to_json(),
            "rows": self.rows,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        return cls(
            Scaling.from_json(record["scaling"]),
            Calibrator(**record["calibrator"]),
            record["threshold"] and Threshold.from_json(record["threshold"]),
            record["rows"],
        )


def calibrate_stream(
    tables: Tables,
    routers: Sequence[Router],
    routing: RouterParams,
    params: AggregateParams,
    abstain: AbstainParams,
) -> list[Calibration]:
    steps: list[Calibration] = []
    for router in routers:
        scaling = scale_expert(tables, router.experts[-1], params.scaling)
        scalings = [*(step.scaling for step in steps), scaling]
        mixture = Mixture(tables, router, routing.inputs, scalings)
        steps.append(Calibration(scaling, *_fit(tables, mixture, routing, params, abstain)))
    return steps


def scale_expert(tables: Tables, expert: str, kind: ScalingKind) -> Scaling:
    """Fit on the validation rows of the expert's own task."""
    task, vocabulary = tables[expert], Vocabulary(tables.answers(expert))
    if kind == "none" or not len(rows := task.rows("val")):
        return Scaling()
    logits = task.logits(expert, rows)
    targets = np.zeros(logits.shape)
    for target, row in zip(targets, rows, strict=True):
        slots = task.proposals[row][: len(target) - len(vocabulary)]
        earned = vocabulary.scores(task.data["answers"][row], slots)
        target[list(earned)] = list(earned.values())
    return fit_scaling(kind, logits, targets)


def _fit(
    tables: Tables,
    mixture: Mixture,
    routing: RouterParams,
    params: AggregateParams,
    abstain: AbstainParams,
) -> tuple[Calibrator, Threshold | None, int]:
    chosen, rate = calibration_rows(tables, mixture.experts, routing)
    outcomes = [mixture.routed(name, rows, params.top_k) for name, rows in chosen.items()]
    probability = np.concatenate([outcome.probability for outcome in outcomes])
    score = np.concatenate([outcome.score for outcome in outcomes])
    calibrator, threshold, newest = Calibrator(), None, mixture.experts[-1]
    if params.calibrate:
        # Earlier tasks were sampled at `rate` and the newest not at all; this evens them out.
        weight = [rate if name == newest else 1.0 for name, rows in chosen.items() for _ in rows]
        calibrator = Calibrator.fit(probability, score, np.array(weight))
    if abstain.risk is not None:
        # The guarantee needs one uniform sample of all tasks.
        uniform = np.concatenate(
            [
                np.isin(rows, thinned(tables[n], rows, rate, routing.seed))
                for n, rows in chosen.items()
            ]
        )
        images = np.array(
            [i for n, rows in chosen.items() for i in tables[n].column("image", rows)]
        )
        sample = probability[uniform], score[uniform], images[uniform]
        threshold = choose_threshold(*sample, abstain.risk, abstain.delta)
    return calibrator, threshold, len(score)
