"""Cues from a user's table: a row for each option of a question."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from cvqa.choice.cues.cue import OptionCues, Request
from cvqa.choice.cues.parsing import parse_cues
from cvqa.data.cells import RowReader
from cvqa.data.columns import Column, plain
from cvqa.data.readers.any_file import open_sheet
from cvqa.data.readers.sheet import Cells
from cvqa.data.records import BadRow, quote
from cvqa.errors import CvqaError

_NAMES = {
    "id": ("id", "questionid", "qid"),
    "option": ("option", "choice"),
    "positive": ("positive", "positives", "positivecues"),
    "negative": ("negative", "negatives", "negativecues"),
}
_MOST_LISTED = 20


class CueFile:
    """A row without an id holds for that option in every question. Repeated rows are attempts."""

    def __init__(self, path: Path) -> None:
        self._cues: dict[tuple[str | None, str], list[OptionCues]] = defaultdict(list)
        sheet = open_sheet(path, lambda header: len(_columns(header)))
        columns = _columns(sheet.header)
        if lacking := [name for name in ("option", "positive") if name not in columns]:
            listing = ", ".join(map(quote, sheet.header[:_MOST_LISTED])) or "none"
            raise CvqaError(f"{path} has no {lacking[0]} column. Its columns: {listing}.")
        reader, problems = RowReader(columns, sheet.untyped), []
        for number, row in sheet.rows:
            try:
                if isinstance(row, BadRow):
                    raise row
                sides = (
                    parse_cues(_listed(reader, row, side)) for side in ("positive", "negative")
                )
                key = reader.text(row, "id"), reader.required(row, "option").casefold()
                self._cues[key].append(OptionCues(*sides))
            except BadRow as error:
                problems.append(f"{path}, {sheet.unit} {number}: {error}")
        if problems:
            raise CvqaError("\n".join(problems[:_MOST_LISTED]))

    def __call__(self, requests: Sequence[Request], attempt: int) -> list[list[OptionCues]]:
        return [[self._find(r.id, option, attempt) for option in r.options] for r in requests]

    def _find(self, question: str, option: str, attempt: int) -> OptionCues:
        # The questions table puts the set's name before the data's own id.
        for name in (question, question.partition("/")[2], None):
            if attempts := self._cues.get((name, option.casefold())):
                return attempts[min(attempt, len(attempts) - 1)]
        return OptionCues()


def _columns(header: list[str]) -> dict[str, Column]:
    keys = {
        field: [key for key in header if plain(key) in names] for field, names in _NAMES.items()
    }
    return {field: Column(found) for field, found in keys.items() if found}


def _listed(reader: RowReader, row: Cells, side: str) -> list[object]:
    """JSON and Parquet can give a cue's wordings as a list inside the list."""
    cell = reader.cell(row, side)
    if isinstance(cell, list) and any(isinstance(cue, list) for cue in cell):
        return cell
    return list(reader.texts(row, side))
