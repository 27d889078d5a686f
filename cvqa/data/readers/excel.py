"""xlsx workbooks: the one visible sheet that holds questions."""

import datetime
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
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils.cell import range_boundaries
from openpyxl.worksheet._reader import WorkSheetParser

from cvqa.core.errors import CvqaError
from cvqa.data.parsing.limits import unpack_allowance
from cvqa.data.parsing.records import BadRow, quote
from cvqa.data.readers.number_formats import Formatted, shown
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
    with sheet._get_source() as source:  # openpyxl reports merges only if it loads every cell.
        merges = _MERGE.findall(source.read())
    starts: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for area in merges:
        column, first, _, last = range_boundaries(area.decode())
        starts[first].append((column - 1, last))
    carried: dict[int, tuple[int, Any]] = {}
    done = 0
    for number, cells in _filled_rows(sheet):
        for skipped in range(done + 1, number + 1):
            for index, last in starts.get(skipped, []):
                carried[index] = last, cells.get(index) if skipped == number else None
            if skipped < number:
                yield []
        done = max(done, number)
        cells |= {index: value for index, (last, value) in carried.items() if number <= last}
        row: list[Any] = [None] * (max(cells) + 1)
        for index, value in cells.items():
            row[index] = value
        yield row


def _filled_rows(sheet: Any) -> Iterator[tuple[int, dict[int, Any]]]:
    """Each row's values by column. iter_rows would make up every cell before a formatted one."""
    book = sheet.parent
    with sheet._get_source() as source:
        parser = WorkSheetParser(
            source,
            sheet._shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        for number, cells in parser.parse():
            if filled := [cell for cell in cells if cell["value"] is not None]:
                yield number, {cell["column"] - 1: _value(sheet, cell) for cell in filled}


def _value(sheet: Any, parsed: dict[str, Any]) -> Any:
    value = parsed["value"]
    if parsed["data_type"] == "e":
        return BadRow("spreadsheet error", f"is the spreadsheet error {value}")
    if type(value) not in (int, float, datetime.time):
        return value
    cell = ReadOnlyCell(sheet, **parsed)
    if cell.number_format in ("General", "@"):
        return value
    text = shown(value, cell.number_format)
    # Leading zeros and a percent sign also belong to an id, a label or an image's name.
    if text and (text.endswith("%") or (text.isdecimal() and int(text) == value)):
        return text
    return Formatted(value, text, cell.coordinate)
