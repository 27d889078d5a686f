"""The text in a cell, whatever type its file gave it."""

import ast
import base64
import binascii
import datetime
import json
import math
import re
import warnings
from contextlib import suppress
from decimal import Decimal
from typing import Any

from cvqa.data.columns import Column
from cvqa.data.limits import MAX_LIST_ITEMS, MAX_TEXT_CHARACTERS
from cvqa.data.readers.sheet import Cells
from cvqa.data.records import BadRow, quote

_RETYPED = re.compile(r"(-?(?:0|[1-9]\d*))\.0")
_UNPRINTABLE = re.compile("[\0\ud800-\udfff]")
_PYTHON_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# A data address, or the opening of a JPEG, PNG, GIF or WebP file in base64.
_BASE64 = re.compile(r"data:image/[\w.+-]+;base64,|(?=(?:/9j/|iVBORw0K|R0lGOD|UklGR)[^.]{60})")


class RowReader:
    """Reads fields out of the rows of one file."""

    def __init__(self, columns: dict[str, Column], untyped: bool, separator: str = "|") -> None:
        self.columns = columns
        self.untyped = untyped
        self.separator = separator

    def cell(self, row: Cells, field: str) -> Any:
        column = self.columns.get(field)
        if column is None:
            return None
        if column.numbered:
            return [text for key in column.keys if (text := self._text(row.get(key), field))]
        for key in column.keys:
            if (value := row.get(key)) is not None:
                if column.inner:
                    return value.get(column.inner) if isinstance(value, dict) else None
                return value
        return None

    def text(self, row: Cells, field: str) -> str | None:
        return self._text(self.cell(row, field), field) or None

    def required(self, row: Cells, field: str) -> str:
        if text := self.text(row, field):
            return text
        raise BadRow(f"no {field}", f"has no {field}")

    def image(self, row: Cells) -> tuple[str, bytes | None]:
        """The image's name, and its bytes if the file holds them."""
        value = self.cell(row, "image")
        data: Any = None
        if isinstance(value, dict) and value.keys() & {"bytes", "path"}:
            data, value = value.get("bytes"), value.get("path")
        elif isinstance(value, bytes):
            value, data = None, value
        elif isinstance(value, str) and (opening := _BASE64.match(value)):
            try:
                data, value = base64.b64decode(value[opening.end() :]), None
            except (binascii.Error, ValueError):
                raise BadRow("broken image", "its image is not valid base64") from None
        name = self._text(value, "image").strip('"').replace("\\", "/")
        if not isinstance(data, bytes | None) or not (name or data):
            raise BadRow("no image", "has no image")
        return name, data

    def answers(self, row: Cells) -> list[str]:
        answers = self.texts(row, "answers")
        if not any(answers):
            single = self.cell(row, "answer")
            answers = self._items(self._listed(single) or [single], "answer")
        if not any(answers):
            raise BadRow("no answer", "has no answer")
        return answers

    def texts(self, row: Cells, field: str) -> list[str]:
        value = self.cell(row, field)
        if value is None:
            return []
        items = self._listed(value)
        if items is None and isinstance(value, str):
            items = [part for part in value.split(self.separator) if part.strip()]
        return self._items([value] if items is None else items, field)

    def _listed(self, value: Any) -> list[Any] | None:
        if isinstance(value, list):
            return value
        if isinstance(value, dict) and isinstance(value.get("answer"), list):
            return value["answer"]  # The hub stores a list of records as a record of lists.
        return _parse_list(value.strip()) if isinstance(value, str) else None

    def _items(self, items: list[Any], field: str) -> list[str]:
        if len(items) > MAX_LIST_ITEMS:
            raise BadRow("too long", f"has over {MAX_LIST_ITEMS:,} {field}")
        return [
            self._text(item.get("answer", item) if isinstance(item, dict) else item, field)
            for item in items
        ]

    def _text(self, value: Any, field: str) -> str:
        if not isinstance(value, str):
            return _typed_text(value, field)
        text = value.strip()
        if len(text) > MAX_TEXT_CHARACTERS:
            cause = f"its {field} has {len(text):,} characters, over {MAX_TEXT_CHARACTERS:,}"
            raise BadRow("too long", cause)
        if not text.isprintable():
            if _UNPRINTABLE.search(text):
                raise BadRow("not text", f"its {field} holds a broken character: {quote(text)}")
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if self.untyped and text.endswith(".0") and (whole := _RETYPED.fullmatch(text)):
            return whole[1]
        return text


def _typed_text(value: Any, field: str) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case int():
            return str(value)
        case float() | Decimal():
            if math.isnan(value):
                return ""
            return str(int(value)) if math.isfinite(value) and value % 1 == 0 else f"{value:.15g}"
        case datetime.time():
            return f"{value.hour}:{value:%M:%S}".removesuffix(":00")
        case datetime.date() | datetime.timedelta():
            raise BadRow(
                "retyped as a date",
                f"its {field} is stored as the date or duration {value}, so what was typed is "
                "lost; format the column as text and type it again",
            )
        case BadRow():
            raise BadRow(value.kind, f"its {field} {value}")
    raise BadRow("not text", f"its {field} is not text: {quote(value)}")


def _parse_list(text: str) -> list[Any] | None:
    """A list written into a cell by JSON, Python or NumPy. Other bracketed text stays text."""
    if not (text.startswith("[") and text.endswith("]")) or len(text) > 10 * MAX_TEXT_CHARACTERS:
        return None
    with suppress(ValueError, RecursionError):
        return list(json.loads(text))
    if re.fullmatch(rf"\[(?:\s*(?:{_PYTHON_TEXT}))+\s*\]", text):
        # NumPy writes no commas, and Python would join its items into one.
        text = f"[{','.join(re.findall(_PYTHON_TEXT, text))}]"
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore"):
            items = ast.literal_eval(text)
        return items if isinstance(items, list) else None
    return None
