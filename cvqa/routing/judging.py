"""How far to trust pooled answers: the one judge that both evaluation and prediction ask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cvqa.routing.abstention import Threshold
from cvqa.routing.calibrator import Calibrator, Selector, select
from cvqa.routing.familiarity import Familiarity, recognise
from cvqa.routing.params import AbstainParams
from cvqa.routing.scaling import Scaling
from cvqa.routing.tables import Floats
from cvqa.storage.files import JsonFile


@dataclass(frozen=True)
class Calibration:
    """One step's. Its scaling, selector and familiarity are its own task's, and never change."""

    scaling: Scaling
    calibrator: Calibrator
    threshold: Threshold | None
    """On the certainty, which comes before the calibrator. None if no risk was named."""
    rows: int
    cost_thresholds: dict[str, float | None] = field(default_factory=dict)
    """For each cost of a wrong answer, the confidence of greatest effective reliability."""
    own_rows: int | None = None
    """The held-out rows of its own task that the step could use. None if it needed none."""
    selector: Selector | None = None
    familiarity: Familiarity | None = None


class Calibrations(JsonFile):
    """calibration.json."""

    steps: dict[str, Calibration]
    """By the task that each step learned, in order."""
    abstain: AbstainParams = AbstainParams()


@dataclass(frozen=True)
class Judgement:
    """Each field has a value for each row."""

    certainty: Floats
    confidence: Floats
    familiar_from: list[int | None]
    """The first step, from 0, whose task knows the input."""
    familiar: list[bool | None]
    """None if no task knows the input, but one of them cannot tell."""
    known_image: NDArray[np.bool_]
    strange: NDArray[np.bool_]
    """Abstained on for being unfamiliar."""
    abstained: NDArray[np.bool_]


@dataclass(frozen=True)
class Judge:
    """That of the last of `steps`."""

    steps: Sequence[Calibration]
    abstain: AbstainParams = field(default_factory=AbstainParams)

    @cached_property
    def parts(self) -> list[str]:
        """The vectors that `judge` needs of each row."""
        summaries = [step.familiarity for step in self.steps if step.familiarity]
        return sorted({part for summary in summaries for part in summary.regions})

    @property
    def can_abstain(self) -> bool:
        by_input = self.abstain.unfamiliar and bool(self.parts)
        return by_input or self.abstain.threshold is not None or bool(self.steps[-1].threshold)

    def judge(
        self, probabilities: Floats, weights: Floats, vectors: Mapping[str, Floats]
    ) -> Judgement:
        """From the probabilities of each row's best answers, and the pooled experts' weights."""
        certainty = select([step.selector for step in self.steps], probabilities, weights)
        confidence = self.steps[-1].calibrator.apply(certainty)
        summaries = [step.familiarity for step in self.steps]
        images, wholes = np.zeros((2, len(certainty), len(summaries)), bool)
        if self.parts and vectors:
            images, wholes = recognise(summaries, vectors, self.abstain.false_alarms)
        known, can_tell = np.asarray(wholes.any(axis=1)), all(summaries)
        strange = ~known & (can_tell and self.abstain.unfamiliar)
        return Judgement(
            certainty,
            confidence,
            [int(row.argmax()) if row.any() else None for row in wholes],
            [found if found or can_tell else None for found in known.tolist()],
            np.asarray(images.any(axis=1)),
            strange,
            strange | self._unsure(certainty, confidence),
        )

    def _unsure(self, certainty: Floats, confidence: Floats) -> NDArray[np.bool_]:
        """If a risk was named but could not be certified, no answer is vouched for."""
        if self.abstain.threshold is not None:
            return confidence < self.abstain.threshold
        if (certified := self.steps[-1].threshold) is None:
            return np.zeros(len(certainty), bool)
        return certainty < (np.inf if certified.value is None else certified.value)
