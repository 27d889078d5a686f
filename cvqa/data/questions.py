"""Read a file of questions to answer. Answers, tasks and splits in it are ignored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from cvqa.data.cells import RowReader
from cvqa.data.columns import header_score, match_columns
from cvqa.data.image_names import ImageFinder
from cvqa.data.params import Columns
from cvqa.data.readers.any_file import open_sheet
from cvqa.data.readers.sheet import Cells
from cvqa.data.records import BadRow
from cvqa.data.sources import image_root


@dataclass(frozen=True)
class Question:
    """One row. If `problem` is set, the fields that could not be read are empty."""

    row: int
    id: int | str | None = None  # An integer stays one, as submissions to EvalAI need.
    image: Path | bytes | None = None
    image_name: str = ""
    question: str = ""
    options: list[str] | None = None
    problem: str | None = None  # names the file, the row and the cause


def read_questions(
    path: Path,
    images: Path | None = None,
    columns: Columns | None = None,
    encoding: str | None = None,
) -> Iterator[Question]:
    """Every row of a table or a VQA questions file, in order. Images are found, not decoded."""
    unused = dict.fromkeys(("answer", "answers", "task", "split", "question_type"), "")
    columns = (columns or Columns()).model_copy(update=unused)
    root = image_root(path, images)
    sheet = open_sheet(path, partial(header_score, columns), encoding)
    found = match_columns(sheet, columns, ["question", "image"])
    reader = RowReader(found, sheet.untyped)
    finder = cache(partial(ImageFinder, root))
    for number, row in sheet.rows:
        fields: Cells = {}
        try:
            if isinstance(row, BadRow):
                raise row
            _read_into(fields, reader, row, lambda name: finder().find(name, path.parent))
        except BadRow as error:
            fields["problem"] = f"{path}, {sheet.unit} {number}: {error}"
        yield Question(number, **fields)


def _read_into(fields: Cells, reader: RowReader, row: Cells, find: Callable[[str], Path]) -> None:
    """The id comes first, so that a row with a problem can still be named in the output."""
    given = reader.cell(row, "id")
    fields["id"] = given if type(given) is int else reader.text(row, "id")
    fields["image_name"], data = reader.image(row)
    fields["question"] = reader.required(row, "question")
    fields["options"] = reader.texts(row, "options") or None
    fields["image"] = data or find(fields["image_name"])
