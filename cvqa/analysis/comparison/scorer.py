"""Every method's metrics on the same resamples of our test rows, so that any two are paired."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from cvqa.analysis.comparison.results import HEADLINE, Scores
from cvqa.analysis.measures import Measures, measure
from cvqa.metrics.bootstrap import Bootstrap, estimate, ratio
from cvqa.metrics.columns import Floats
from cvqa.storage.parquet import column_matrix, matrix_column

_NEEDS_TRAINING = ("forgetting", "ece", "ece_before_calibrator")


class Scorer:
    def __init__(
        self, ours: pa.Table, tasks: Sequence[str], long_tail: Mapping[str, Floats]
    ) -> None:
        """`long_tail` holds each row's weight in each long-tail metric.

        The weights stay as they are on every resample. Found anew, they would drop a third of the
        answers that occur once, and the interval of per-answer accuracy would miss its estimate.
        """
        self._ours, self._tasks, self._long_tail = ours, tasks, list(long_tail)
        self._images = ours["image"].to_numpy()
        self._bootstrap = Bootstrap(self._images)
        self._weights = np.column_stack(list(long_tail.values()))
        self._total_weights = self._bootstrap.totals(self._weights, self._images)

    def score(self, rows: pa.Table) -> Scores:
        """`rows` has step_scores, probability and confidence, for our test rows in our order."""
        final = column_matrix(rows["step_scores"])[:, -1]
        found = self._measure(rows, "confidence")
        samples = {key: found[None][key] for key in HEADLINE}
        samples["ece_before_calibrator"] = self._measure(rows, "probability")[None]["ece"]
        totals = self._bootstrap.totals(self._weights * final[:, None], self._images)
        samples.update(
            zip(self._long_tail, 100 * ratio(totals, self._total_weights).T, strict=True)
        )
        lead = self._ours["score"].to_numpy() - final
        samples["lead_of_cvqa"] = 100 * self._bootstrap.mean(lead, self._images)
        return Scores(
            metrics={key: estimate([values]) for key, values in samples.items()},
            tasks={task: round(found[task]["micro_accuracy"][0], 4) for task in self._tasks},
        )

    def score_untrained(self) -> Scores | None:
        if (column := self._ours["untrained_score"]).null_count:
            return None
        steps = matrix_column(np.tile(column.to_numpy()[:, None], len(self._tasks)))
        found = self.score(
            pa.table({"step_scores": steps, "probability": column, "confidence": column})
        )
        return Scores(metrics=found.metrics | dict.fromkeys(_NEEDS_TRAINING), tasks=found.tasks)

    def _measure(self, rows: pa.Table, confidence: str) -> Measures:
        columns = {
            # `measure` also describes the router. Ours stands in, and those figures are dropped.
            **{name: self._ours[name] for name in ("task", "image", "weights")},
            "step_scores": rows["step_scores"],
            "confidence": rows[confidence],
        }
        return measure(pa.table(columns), self._tasks, self._bootstrap)
