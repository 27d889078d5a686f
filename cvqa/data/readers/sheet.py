"""What every reader returns."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from cvqa.core.errors import CvqaError
from cvqa.data.parsing.records import BadRow, quote

Cells = dict[Any, Any]
# How many wanted fields a row of cells names: the way to tell a header from a title.
HeaderScore = Callable[[list[str]], int]
HEADER_SEARCH_ROWS = 50


class NotQuestions(CvqaError):
    """The file is sound, but holds something other than questions."""


class NoAnswers(CvqaError):
    """The file holds questions without answers, as published test sets do."""


@dataclass
class Sheet:
    path: Path
    header: list[str]
    rows: Iterable[tuple[int, Cells | BadRow]]
    unit: str = "row"
    untyped: bool = False  # Cells are text that a spreadsheet may have retyped.
    left_out: dict[str, int] = field(default_factory=dict)  # the file's other rows, by reason


def best_header(rows: list[list[Any]], score: HeaderScore) -> tuple[int, int]:
    """The score and index of the first row that names the most fields, else of the first row."""
    scores = [(score(_names(row)), -index) for index, row in enumerate(rows) if not _blank(row)]
    best, index = max(scores, default=(0, 0))
    return best, -index


def grid_sheet(
    path: Path, grid: Iterator[list[Any]], score: HeaderScore, *, ragged: bool = False
) -> Sheet:
    """Rows under the header, numbered as a spreadsheet shows them."""
    top = list(islice(grid, HEADER_SEARCH_ROWS))
    if all(map(_blank, top)):
        raise CvqaError(f"{path} is empty.")
    _, start = best_header(top, score)
    header = _names(top[start])
    width = max(index for index, name in enumerate(header, 1) if name)

    def rows() -> Iterator[tuple[int, Cells | BadRow]]:
        for number, row in enumerate(chain(top[start + 1 :], grid), start + 2):
            if _blank(row) or (row[0] == top[start][0] and _names(row) == header):
                continue  # Files that were joined end to end repeat their header.
            if not ragged and not _blank(row[len(header) :]):
                cause = (
                    f"has {len(row)} cells but the header has {width}; "
                    f"put quotes round text that holds the separator ({quote(row[-1])})"
                )
                yield number, BadRow("too many cells", cause)
            else:
                yield number, dict(zip(header, row, strict=False))

    return Sheet(path, [name for name in header if name], rows(), untyped=True)


def _names(row: list[Any]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in row]


def _blank(row: list[Any]) -> bool:
    return all(cell is None or not str(cell).strip() for cell in row)
