"""Read a result file and its annotations, listing every row that cannot be scored."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from cvqa.analysis.scoring.columns import choose_columns, doubt_column, open_file
from cvqa.core.errors import CvqaError
from cvqa.core.escaping import from_spreadsheet
from cvqa.core.progress import print_warning
from cvqa.data.image_files.names import image_key
from cvqa.data.parsing.cells import RowReader
from cvqa.data.parsing.conversations import REPLY
from cvqa.data.parsing.records import BadRow, LeftOut, count, name_rows, quote
from cvqa.data.readers.sheet import Cells, Sheet
from cvqa.data.repeats import question_key

Item = TypeVar("Item")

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


def read_files(
    results_path: Path,
    annotations_path: Path,
    named: Mapping[str, str],
    encoding: str | None,
    separator: str | None,
) -> tuple[dict[str, Result], dict[str, Annotation]]:
    """Both files by question: by id, or without ids by image and, if need be, by wording."""
    answered = open_file(results_path, named, encoding, results=True)
    asked = open_file(annotations_path, named, encoding, results=False)
    of_results, of_annotations = choose_columns(answered, asked, named, split=bool(separator))
    given = of_results.get("prediction") or of_results["answer"]
    if answered.layout == "conversations" and given.name != REPLY:
        # A column beside a conversation answers its last turn. The turns before were the prompt.
        answered.rows = dict(answered.rows).items()
    # If a spreadsheet may have made 2 of 2.0 in one file, the other must be read in that way too.
    untyped = answered.untyped or asked.untyped
    references = _ScoredFile(asked, _Reader(of_annotations, untyped, separator or "|"), _annotation)
    answers = _ScoredFile(answered, _Reader(of_results, untyped), _result)
    by_wording = references.repeats_images and "question" in of_results.keys() & of_annotations
    annotations = references.by_question(by_wording)
    results = answers.by_question(by_wording, annotations)
    if not any(result.answer for result in results.values()):
        raise CvqaError(f"{results_path}: every answer is empty.")
    if moved := answers.other_images(references):
        print_warning(
            f"{results_path.name} and {annotations_path.name} name different images for "
            f"{name_rows('question', moved)}, so their ids may not mean the same questions. "
            "Conversations without ids are numbered in the order of their file."
        )
    if not by_wording and (reworded := answers.other_questions(references)):
        print_warning(
            f"{results_path.name} and {annotations_path.name} were matched by image, but ask "
            f"different questions about {name_rows('image', map(quote, reworded))}."
        )
    if all(result.answer in annotations[key].references for key, result in results.items()):
        doubt_column(answered, of_results)
    return results, annotations


class _Reader(RowReader):
    def splitting_advice(self, field: str, separator: str) -> str:
        return f"pass --list-separator {quote(separator)}, with --rule any if each one is right"

    def unescaped(self, row: Cells, field: str) -> str:
        """`cvqa predict` guards the cells of a CSV file that a spreadsheet would run."""
        text = self.text(row, field) or ""
        return from_spreadsheet(text) if self.untyped else text


class _ScoredFile(Generic[Item]):
    def __init__(self, sheet: Sheet, reader: _Reader, read: Callable[[_Reader, Cells], Item]):
        self._sheet, self._reader = sheet, reader
        self._problems: dict[int, str] = {}
        self._images: dict[str, str] = {}  # by id
        self._rows = list(self._read(read))

    @property
    def repeats_images(self) -> bool:
        images = {name for _, name, _, _ in self._rows}
        return "id" not in self._reader.columns and len(images) < len(self._rows)

    def other_images(self, other: "_ScoredFile[Any]") -> list[str]:
        """The ids for which the two files name different images."""
        return [
            key
            for key, name in self._images.items()
            if image_key(other._images.get(key, name)) != image_key(name)
        ]

    def other_questions(self, other: "_ScoredFile[Any]") -> list[str]:
        """The images about which both files ask a question, and not the same one."""
        theirs = {key: question_key(question) for _, key, question, _ in other._rows if question}
        own = {key: question_key(question) for _, key, question, _ in self._rows if question}
        return [key for key, question in own.items() if theirs.get(key, question) != question]

    def by_question(
        self, by_wording: bool, known: Mapping[str, object] | None = None
    ) -> dict[str, Item]:
        """A question that is asked twice of an image is matched in the order of the files."""
        items: dict[str, Item] = {}
        first_seen: dict[str, int] = {}
        uses: Counter[str] = Counter()
        for number, key, question, item in self._rows:
            if by_wording:
                uses[key := f"{key}: {question}"] += 1
                key += f" #{uses[key]}" * (uses[key] > 1)
            if key in items:
                cause = f"is also in {self._sheet.unit} {first_seen[key]}"
                self._problems[number] = f"question {quote(key)} {cause}"
            elif known is not None and key not in known:
                self._problems[number] = f"question {quote(key)} is not in the annotations"
            else:
                items[key], first_seen[key] = item, number
        self._refuse_problems()
        if not items:
            raise CvqaError(f"{self._sheet.path} holds no answers.")
        return items

    def _read(self, read: Callable[[_Reader, Cells], Item]) -> Iterator[tuple[int, str, str, Item]]:
        """Each sound row's number, its id or else its image, its question, and what it says."""
        sheet, reader, left_out = self._sheet, self._reader, []
        for number, row in sheet.rows:
            try:
                if isinstance(row, BadRow):
                    raise row
                if "id" in reader.columns:
                    key = reader.required(row, "id")
                    if name := _image_name(reader, row):
                        self._images[key] = name
                    yield number, key, "", read(reader, row)
                else:
                    # An image that a file holds in itself may have no name.
                    image = reader.image(row)[0] if reader.cell(row, "image") else ""
                    question = reader.unescaped(row, "question")
                    yield number, from_spreadsheet(image), question, read(reader, row)
            except LeftOut:
                left_out.append(number)
            except BadRow as error:
                self._problems[number] = str(error)
        if left_out:
            rows = name_rows(sheet.unit, left_out)
            print_warning(f"Left out of {sheet.path.name}, for no answer: {rows}.")
        for sentence in (*sheet.warnings, *reader.warnings(sheet.path.name)):
            print_warning(sentence)

    def _refuse_problems(self) -> None:
        if not (problems := sorted(self._problems.items())):
            return
        unit = self._sheet.unit
        lines = [f"{self._sheet.path}: {count(len(problems), unit)} cannot be scored:"]
        lines += [f"  {unit} {number}: {cause}" for number, cause in problems[:_MOST_LISTED]]
        if len(problems) > _MOST_LISTED:
            lines.append(f"  and {len(problems) - _MOST_LISTED:,} more")
        raise CvqaError("\n".join(lines))


def _image_name(reader: _Reader, row: Cells) -> str:
    """Empty unless the row names one image. Beside an id, it is only a check."""
    if reader.cell(row, "image"):
        with suppress(BadRow):
            return from_spreadsheet(reader.image(row)[0])
    return ""


def _annotation(reader: _Reader, row: Cells) -> Annotation:
    question_type = reader.text(row, "question_type") or reader.text(row, "task")
    references = [_composed(answer) for answer in reader.answers(row)]
    return Annotation(references, question_type, reader.text(row, "answer_type"))


def _result(reader: _Reader, row: Cells) -> Result:
    field = "prediction" if "prediction" in reader.columns else "answer"
    answer = _composed(reader.unescaped(row, field))
    if not answer and reader.cell(row, "error"):  # `cvqa predict` could not answer this row.
        raise LeftOut("no answer")
    if reader.cell(row, field) is None:
        raise BadRow(f"has no {field}")
    return Result(answer, _confidence(reader.cell(row, "confidence")))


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
