"""Read a result file and its annotations, listing every row that cannot be scored."""

import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from cvqa.core.errors import CvqaError
from cvqa.core.progress import print_warning
from cvqa.data.parsing.cells import RowReader
from cvqa.data.parsing.columns import Column, header_score, match_columns, plain
from cvqa.data.parsing.flattening import open_questions
from cvqa.data.parsing.params import Columns
from cvqa.data.parsing.records import BadRow, LeftOut, count, name_rows, quote
from cvqa.data.readers.sheet import Cells

Item = TypeVar("Item")

_OWN_FIELDS = ("prediction", "confidence", "answer_type")
_MOST_LISTED = 20


@dataclass(frozen=True, slots=True)
class Annotation:
    references: list[str]
    question_type: str | None
    answer_type: str | None


@dataclass(frozen=True, slots=True)
class Result:
    answer: str
    confidence: float | None


def read_annotations(path: Path) -> dict[str, Annotation]:
    def read(reader: RowReader, row: Cells, _: str) -> Annotation:
        question_type = reader.text(row, "question_type") or reader.text(row, "task")
        references = [_composed(answer) for answer in reader.answers(row)]
        return Annotation(references, question_type, reader.text(row, "answer_type"))

    return _read_by_id(path, ("answers", "answer"), read)


def read_results(path: Path, annotations: dict[str, Annotation]) -> dict[str, Result]:
    def read(reader: RowReader, row: Cells, question_id: str) -> Result:
        if question_id not in annotations:
            raise BadRow(f"question {quote(question_id)} is not in the annotations")
        field = "prediction" if "prediction" in reader.columns else "answer"
        if reader.cell(row, field) is None:
            raise BadRow(f"has no {field}")
        answer = _composed(reader.text(row, field) or "")
        return Result(answer, _confidence(reader.cell(row, "confidence")))

    results = _read_by_id(path, ("prediction", "answer"), read)
    if not any(result.answer for result in results.values()):
        raise CvqaError(f"{path}: every answer is empty.")
    return results


def _composed(text: str) -> str:
    """An accented letter can be stored as one character or two, which must compare equal."""
    return unicodedata.normalize("NFC", text)


def _confidence(cell: object) -> float | None:
    if cell is None or not (text := str(cell).strip()):
        return None
    with suppress(ValueError):
        # No thousands separator fits between 0 and 1, so a comma can only be a decimal one.
        if 0 <= (value := float(text.replace(",", "."))) <= 1:
            return value
    raise BadRow(f"its confidence {quote(text)} is not a number from 0 to 1")


def _read_by_id(
    path: Path, answer_fields: tuple[str, ...], read: Callable[[RowReader, Cells, str], Item]
) -> dict[str, Item]:
    def score(header: list[str]) -> int:
        return header_score(Columns(), header) + len(_own(header))

    # A model's answer is never a list of references.
    names = Columns(answer=None if "answers" in answer_fields else "")
    sheet = open_questions(path, names, keyed=True, also=score)
    if not sheet.header:
        raise CvqaError(f"{path} holds no answers.")
    columns = match_columns(sheet, Columns(), [])
    columns |= _own(sheet.header)
    if "image" in columns:
        columns.setdefault("id", columns["image"])  # VizWiz has one question an image, and no ids.
    for name, fields in (("question_id", ("id",)), ("answer", answer_fields)):
        if not columns.keys() & fields:
            listing = ", ".join(map(quote, sheet.header[:_MOST_LISTED]))
            raise CvqaError(f"{path} has no {name} field. It has: {listing}.")

    reader = RowReader(columns, sheet.untyped)
    items: dict[str, Item] = {}
    first_seen: dict[str, int] = {}
    problems, left_out = [], []
    for number, row in sheet.rows:
        try:
            if isinstance(row, BadRow):
                raise row
            question_id = reader.required(row, "id")
            if (first := first_seen.setdefault(question_id, number)) != number:
                raise BadRow(f"question {quote(question_id)} is also in {sheet.unit} {first}")
            items[question_id] = read(reader, row, question_id)
        except LeftOut:
            left_out.append(number)
        except BadRow as error:
            problems.append(f"  {sheet.unit} {number}: {error}")
    if left_out:
        print_warning(f"Left out of {path.name}, for no answer: {name_rows(sheet.unit, left_out)}.")
    for sentence in (*sheet.warnings, *reader.warnings(path.name)):
        print_warning(sentence)
    if problems:
        lines = [f"{path}: {count(len(problems), sheet.unit)} cannot be scored:"]
        lines += problems[:_MOST_LISTED]
        if len(problems) > _MOST_LISTED:
            lines.append(f"  and {len(problems) - _MOST_LISTED:,} more")
        raise CvqaError("\n".join(lines))
    if not items:
        raise CvqaError(f"{path} holds no answers.")
    return items


def _own(header: list[str]) -> dict[str, Column]:
    """The columns that only scoring reads."""
    keys = {field: [key for key in header if plain(key) == plain(field)] for field in _OWN_FIELDS}
    return {field: Column(found) for field, found in keys.items() if found}
