"""The release gate: which tasks fail, alone or against an older model, and why."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cvqa.core.errors import CvqaError
from cvqa.metrics.bootstrap import standard_score
from cvqa.metrics.columns import Floats, rounded

_CHANCE = 0.05  # of failing an equally good model, over all tasks and tests
_TESTS = 3  # on each task
_KEPT = 0.75  # Coverage has collapsed below this share of what it was.
_LEAST_GAIN = 0.1  # wrong answers avoided for each answer given up
_SAFER = 2.33  # standard errors, or 1%. A gain excuses, so a stricter test would add failures.
_PLAIN = 0.75  # A change from or to no answers, of this share of questions, needs no test.

Cause = tuple[str, str]
"""Its name for programs, and its words."""


@dataclass(frozen=True)
class Criteria:
    tolerance: float = 0
    """In points: percent of a task's questions."""
    max_risk: float | None = None
    min_coverage: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance <= 100:
            raise CvqaError(f"--tolerance must be from 0 to 100 points, not {self.tolerance:g}.")
        for flag, limit in (("--max-risk", self.max_risk), ("--min-coverage", self.min_coverage)):
            if limit is not None and not 0 <= limit <= 1:
                raise CvqaError(
                    f"{flag} must be a share from 0 to 1, such as 0.2 for 20%, not {limit:g}."
                )


@dataclass(frozen=True)
class Outcomes:
    """Each row's score for the best guess, and 1 where the model answered, else 0."""

    score: Floats
    answered: Floats

    @property
    def right(self) -> Floats:
        return self.answered * self.score

    @property
    def wrong(self) -> Floats:
        return self.answered - self.right

    @property
    def risk(self) -> float | None:
        return float(self.wrong.sum() / self.answered.sum()) if self.answered.any() else None


class TaskResults(NamedTuple):
    images: NDArray[Any]
    new: Outcomes
    old: Outcomes | None = None


@dataclass
class GateResult:
    failures: list[dict[str, str]] = field(default_factory=list)
    """The `task`, `cause` and `detail` of each."""
    worse: list[str] = field(default_factory=list)
    """The tasks that fail against the old model, whatever the limits."""
    unchecked: dict[str, str] = field(default_factory=dict)
    """Why a task's passing says little or nothing."""


def judge(
    results: Mapping[str, TaskResults],
    criteria: Criteria,
    new_tasks: Sequence[str] = (),
    old_tasks: Sequence[str] = (),
) -> GateResult:
    """`results` are of the data's tasks, which need not be those that the models learned."""
    clear = NormalDist().inv_cdf(1 - _CHANCE / (_TESTS * len(results)))  # Bonferroni
    verdict = GateResult()
    for task in dict.fromkeys([*results, *new_tasks, *old_tasks]):
        found, losses = results.get(task), list[Cause]()
        if task in old_tasks and task not in new_tasks:
            losses.append(("missing", "the old model has this task, and the new one lacks it"))
        elif found is None:
            verdict.unchecked[task] = "the data has no rows of it"
        elif found.old and standard_score(np.ones(len(found.images)), found.images) <= clear:
            verdict.unchecked[task] = "it has too few images for a difference to be clear"
        if found and found.old:
            losses += _losses(found.new, found.old, found.images, criteria.tolerance / 100, clear)
        if losses:
            verdict.worse.append(task)
        verdict.failures += [
            {"task": task, "cause": cause, "detail": detail}
            for cause, detail in [*losses, *(_broken_limits(found.new, criteria) if found else ())]
        ]
    return verdict


def _losses(
    new: Outcomes, old: Outcomes, images: NDArray[Any], tolerance: float, clear: float
) -> Iterator[Cause]:
    def clearly_positive(values: Floats) -> bool:
        return standard_score(values, images) > clear

    def change(name: str) -> str:
        return f"from {getattr(old, name).mean():.1%} to {getattr(new, name).mean():.1%}"

    if clearly_positive(old.score - new.score - tolerance):
        yield "accuracy", f"accuracy fell {change('score')}"

    more_right, more_wrong = new.right - old.right, new.wrong - old.wrong
    riskier = _risk_rise(new, old, images)
    # More answers bring more wrong ones, which is no loss if they are as good as the others.
    only_answers_more = more_right.sum() >= more_wrong.sum() and riskier <= clear
    starts_wrong = not old.answered.any() and new.wrong.mean() > max(_PLAIN, tolerance)
    if starts_wrong or (clearly_positive(more_wrong - tolerance) and not only_answers_more):
        yield "wrong_answers", f"wrong answers not withheld rose {change('wrong')} of questions"

    given_up = (old.answered - new.answered).sum()
    safer = riskier < -_SAFER and -more_wrong.sum() >= _LEAST_GAIN * given_up
    falls_silent = not new.answered.any() and old.right.mean() > _PLAIN
    collapses = clearly_positive(_KEPT * old.answered - new.answered)
    if falls_silent or (collapses and clearly_positive(more_wrong - more_right) and not safer):
        yield "coverage", f"coverage fell {change('answered')} for no clear gain"


def _risk_rise(new: Outcomes, old: Outcomes, images: NDArray[Any]) -> float:
    """The rise of the error rate among answers, in standard errors. 0 if either gave none."""
    if not (new.answered.any() and old.answered.any()):
        return 0
    pooled = (new.wrong + old.wrong).sum() / (new.answered + old.answered).sum()
    new_weight, old_weight = (own.answered / own.answered.sum() for own in (new, old))
    # Each row's part in the difference of the two ratios.
    parts = new_weight * (1 - new.score - pooled) - old_weight * (1 - old.score - pooled)
    # A few answers that are all right show no spread, though others like them would be wrong.
    least = pooled * (1 - pooled) * np.square(new_weight - old_weight).sum()
    return standard_score(parts, images, least_variance=least)


def _broken_limits(new: Outcomes, criteria: Criteria) -> Iterator[Cause]:
    most, least, coverage = criteria.max_risk, criteria.min_coverage, new.answered.mean()
    if most is not None and new.risk is not None and rounded(100 * (new.risk - most)) > 0:
        yield "max_risk", f"{new.risk:.1%} of its answers are wrong, over --max-risk {most:g}"
    if least is not None and coverage < least:
        yield "min_coverage", f"{coverage:.1%} is answered, under --min-coverage {least:g}"
