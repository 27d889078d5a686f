"""xlsx workbooks: the one visible sheet that holds questions."""

import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.cell import range_boundaries

from cvqa.core.errors import CvqaError
from cvqa.data.parsing.limits import unpack_allowance
from cvqa.data.parsing.records import BadRow, quote
from cvqa.data.readers.sheet import HEADER_SEARCH_ROWS, HeaderScore, Sheet, best_header, grid_sheet
from cvqa.data.readers.text import too_big_unpacked

_MERGE = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


def excel_sheet(path: Path, score: HeaderScore) -> Sheet:
    try:
        with zipfile.ZipFile(path) as archive:
            if "[Content_Types].xml" not in archive.namelist():
                raise CvqaError(f"{path} is not an xlsx workbook. Unpack it, or save it as xlsx.")
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > unpack_allowance(path.stat().st_size):
            raise too_big_unpacked(path)
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not needed
            content = io.BytesIO(path.read_bytes())  # Given a path, openpyxl judges by its suffix.
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            grid = list(_grid(_question_sheet(path, book, score)))
    except CvqaError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise.
        raise CvqaError(f"{path} is not a readable xlsx workbook: {error}") from error
    return grid_sheet(path, iter(grid), score, ragged=True)


def _question_sheet(path: Path, book: Any, score: HeaderScore) -> Any:
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    scores = [best_header(list(islice(_grid(s), HEADER_SEARCH_ROWS)), score)[0] for s in sheets]
    rivals = [s for s, found in zip(sheets, scores, strict=True) if found >= min(3, max(scores))]
    if len(rivals) > 1 and max(scores) >= 2:
        raise CvqaError(
            f"{path} has questions on several sheets "
            f"({', '.join(quote(sheet.title) for sheet in rivals)}). "
            "Put them on one sheet, or save each sheet as a file of its own."
        )
    return rivals[0]


def _grid(sheet: Any) -> Iterator[list[Any]]:
    """The rows, in which a cell merged down a column fills every row that it spans."""
    sheet.reset_dimensions()  # Some programs state a wrong size, which would cut rows off.
    with sheet._get_source() as source:  # openpyxl reports merges only if it loads every cell.
        merges = _MERGE.findall(source.read())
    starts: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for area in merges:
        column, first, _, last = range_boundaries(area.decode())
        starts[first].append((column - 1, last))
    carried: dict[int, tuple[int, Any]] = {}
    for number, cells in enumerate(sheet.iter_rows(), 1):
        row = [_shown(cell) for cell in cells]
        for index, last in starts.get(number, []):
            carried[index] = last, row[index] if index < len(row) else None
        if any(value is not None for value in row):
            for index, (last, value) in carried.items():
                if number <= last:
                    row += [None] * (index + 1 - len(row))
                    row[index] = value
        while row and row[-1] is None:
            row.pop()
        yield row


def _shown(cell: Any) -> Any:
    """The value, with the leading zeros or percent sign that the spreadsheet displays."""
    value = cell.value
    if cell.data_type == "e":
        return BadRow("spreadsheet error", f"is the spreadsheet error {value}")
    if type(value) in (int, float):
        style = cell.number_format
        if style.endswith("%"):
            return f"{value * 100:.12g}%"
        if set(style) == {"0"} and value == int(value):
            return f"{int(value):0{len(style)}d}"
    return value
