"""What a baseline's stage wrote, put on the same terms as our own model."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa

from cvqa.analysis.comparison.results import BaselineRecord
from cvqa.core.errors import CvqaError
from cvqa.routing.buffer import calibration_rows
from cvqa.routing.calibrator import Calibrator
from cvqa.routing.params import RouterParams
from cvqa.routing.tables import Tables
from cvqa.storage import layout
from cvqa.storage.files import read_record, reading
from cvqa.storage.parquet import read_notes, read_table

RowKey = tuple[str, str]
"""A task, and an id that is unique only within it."""


class BaselineOutput:
    def __init__(self, root: Path, name: str, tasks: Sequence[str]) -> None:
        self._path, self._tasks = root / layout.baseline_predictions(name), list(tasks)
        with reading(path := root / layout.baseline_record(name)):
            self.run = BaselineRecord.model_validate(read_record(path))
        if read_notes(self._path).get("tasks") != self._tasks:
            raise CvqaError(f"{self._path} comes from other tasks. Run `dvc repro`.")
        self._table = read_table(self._path, ["task", "id", "probability", "score", "step_scores"])
        self._places = {question: row for row, question in enumerate(questions(self._table))}

    def rows(self, wanted: Iterable[RowKey]) -> pa.Table:
        try:
            places = [self._places[question] for question in wanted]
        except KeyError as error:
            task, question = error.args[0]
            raise CvqaError(
                f"{self._path} has no answer to question {question!r} of {task}. Run `dvc repro`."
            ) from None
        return self._table.take(pa.array(places, pa.int64()))

    def calibrator(self, tables: Tables, routing: RouterParams) -> tuple[Calibrator, int]:
        """Fitted as ours is at the last step, within this run's memory; and on how many rows."""
        # Imported here so that a pipeline without baselines does not wait for torch.
        from cvqa.routing.calibration import fit_calibrator

        budget = routing.model_copy(update={"buffer": self.run.memory})
        chosen, rate = calibration_rows(tables, self._tasks, budget)
        held_out = self.rows(
            (task, tables[task].ids[row]) for task, rows in chosen.items() for row in rows
        )
        probability, score = (
            held_out[name].to_numpy().astype(float) for name in ("probability", "score")
        )
        return fit_calibrator(chosen, rate, probability, score), len(held_out)


def questions(table: pa.Table) -> list[RowKey]:
    return list(zip(table["task"].to_pylist(), table["id"].to_pylist(), strict=True))
