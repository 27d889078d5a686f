"""xlsx workbooks: the one visible sheet that holds questions."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl

from cvqa.data.limits import unpack_allowance
from cvqa.data.readers.sheet import HEADER_SEARCH_ROWS, HeaderScore, Sheet, best_header, grid_sheet
from cvqa.data.readers.text import too_big_unpacked
from cvqa.data.records import BadRow, quote
from cvqa.errors import CvqaError


def excel_sheet(path: Path, score: HeaderScore) -> Sheet:
    try:
        with zipfile.ZipFile(path) as archive:
            if "[Content_Types].xml" not in archive.namelist():
                raise CvqaError(f"{path} is not an xlsx workbook. Unpack it, or save it as xlsx.")
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > unpack_allowance(path.stat().st_size):
            raise too_big_unpacked(path)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # openpyxl warns about styles that it does not keep.
            book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), data_only=True)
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
    # A cell merged down a column shows its value beside every row that it spans.
    merged = {
        (row, area.min_col): area.start_cell
        for area in sheet.merged_cells.ranges
        for row in range(area.min_row, area.max_row + 1)
    }
    for row in sheet.iter_rows():
        yield [_shown(merged.get((cell.row, cell.column), cell)) for cell in row]


def _shown(cell: Any) -> Any:
    """The value, with the leading zeros or percent sign that the spreadsheet displays."""
    value = cell.value
    if cell.data_type == "e":
        return BadRow("spreadsheet error", f"holds the spreadsheet error {value}")
    if type(value) in (int, float):
        style = cell.number_format
        if style.endswith("%"):
            return f"{value * 100:.12g}%"
        if set(style) == {"0"} and value == int(value):
            return f"{int(value):0{len(style)}d}"
    return value
