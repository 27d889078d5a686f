"""What each step fits on held-out rows: its expert's scaling, a calibrator and a threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from cvqa.metrics.selective import best_reliability_threshold
from cvqa.routing.abstention import Threshold, choose_threshold
from cvqa.routing.buffer import calibration_rows
from cvqa.routing.calibrator import Calibrator
from cvqa.routing.mixture import Mixtures, Outcome
from cvqa.routing.params import AbstainParams, AggregateParams, RouterParams
from cvqa.routing.router import Router
from cvqa.routing.scaling import Scaling, ScalingKind, fit_scaling
from cvqa.routing.tables import Floats, Rows, Tables
from cvqa.storage.files import JsonFile

_COSTS = (1, 10, 100)


@dataclass(frozen=True)
class Calibration:
    """One step's. `scaling` is that of the step's own expert, and never changes afterwards."""

    scaling: Scaling
    calibrator: Calibrator
    threshold: Threshold | None
    """On the pooled probability. None if no risk was named."""
    rows: int
    cost_thresholds: dict[str, float | None] = field(default_factory=dict)
    """For each cost of a wrong answer, the threshold of greatest effective reliability."""

    def abstains(self, probability: Floats) -> NDArray[np.bool_]:
        """If a risk was named but could not be certified, no answer is vouched for."""
        if self.threshold is None:
            return np.zeros(len(probability), bool)
        return probability < (np.inf if self.threshold.value is None else self.threshold.value)


class Calibrations(JsonFile):
    """calibration.json."""

    steps: dict[str, Calibration]
    """By the task that each step learned, in order."""


def calibrate_stream(
    tables: Tables,
    routers: Sequence[Router],
    routing: RouterParams,
    params: AggregateParams,
    abstain: AbstainParams,
) -> list[Calibration]:
    tasks = routers[-1].experts
    scalings = [scale_expert(tables, expert, params.scaling) for expert in tasks]
    mixtures = Mixtures(tables, routers, routing.inputs, scalings)
    memories = [calibration_rows(tables, router.experts, routing) for router in routers]
    # Task by task and not step by step, which would read each cell again at every later step.
    outcomes: list[list[Outcome]] = [[] for _ in routers]
    for first, task in enumerate(tasks):
        steps = range(first, len(tasks))
        routed = [mixtures.routed(s, task, memories[s][0][task], params.top_k) for s in steps]
        for step, outcome in zip(steps, mixtures.answer(task, routed), strict=True):
            outcomes[step].append(outcome)
    return [
        _calibrate_step(tables, *memory, found, scaling, routing.seed, params, abstain)
        for memory, found, scaling in zip(memories, outcomes, scalings, strict=True)
    ]


def scale_expert(tables: Tables, expert: str, kind: ScalingKind) -> Scaling:
    """Fit on the validation rows of the expert's own task."""
    task, vocabulary = tables[expert], tables.vocabulary(expert)
    if task.retired:
        return Scaling(**task.retired["scaling"])
    if kind == "none" or not len(rows := task.rows("val")):
        return Scaling()
    opinion = task.opinion(expert, rows)
    targets = np.zeros(opinion.logits.shape)
    listed = np.zeros(len(rows), bool) if opinion.listed is None else opinion.listed
    references, size, most_slots = task.column("answers", rows), len(vocabulary), 0
    for target, slots, answers, own in zip(targets, opinion.slots, references, listed, strict=True):
        if own:
            earned = {at: task.rule.score(text, answers) for at, text in enumerate(slots, size)}
        else:
            earned, most_slots = vocabulary.scores(answers, slots, task.rule), len(slots)
        target[list(earned)] = list(earned.values())
        if not size and not target.any():
            target[-1] = 1  # The right answer is among those that the expert did not list.
    return fit_scaling(kind, opinion.logits, targets, np.s_[~listed, : size + most_slots])


def _calibrate_step(
    tables: Tables,
    chosen: Mapping[str, Rows],
    rate: float,
    outcomes: Sequence[Outcome],
    scaling: Scaling,
    seed: int,
    params: AggregateParams,
    abstain: AbstainParams,
) -> Calibration:
    probability = np.concatenate([outcome.probability for outcome in outcomes])
    score = np.concatenate([outcome.score for outcome in outcomes])
    calibrator, threshold = Calibrator(), None
    if params.calibrate:
        calibrator = fit_calibrator(chosen, rate, probability, score)

    # Thresholds need one uniform sample of all tasks.
    parts = [(tables[name], rows) for name, rows in chosen.items()]
    uniform = np.concatenate([task.priorities(seed)[rows] < rate for task, rows in parts])
    sample = probability[uniform], score[uniform]
    if abstain.risk is not None:
        images = np.array([image for task, rows in parts for image in task.column("image", rows)])
        threshold = choose_threshold(*sample, images[uniform], abstain.risk, abstain.delta)
        if threshold.reason and (rate < 1 or not len(score)):
            limit = "router.buffer" if len(score) else "expert.reserved_share"
            threshold = replace(threshold, reason=f"{threshold.reason} {limit} limits these rows.")
    costs = {str(c): best_reliability_threshold(*sample, c) for c in _COSTS if uniform.any()}
    return Calibration(scaling, calibrator, threshold, len(score), costs)


def fit_calibrator(
    chosen: Mapping[str, Rows], rate: float, probability: Floats, score: Floats
) -> Calibrator:
    """Fit on the outcomes of what `calibration_rows` chose, in that order."""
    *_, newest = chosen
    # Earlier tasks were sampled at `rate` and the newest not at all; this evens them out.
    weight = [rate if name == newest else 1.0 for name, rows in chosen.items() for _ in rows]
    return Calibrator.fit(probability, score, np.array(weight))
