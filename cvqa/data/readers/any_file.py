"""Choose a file's reader by its first bytes, since people rename files."""

import re
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.data.parsing.sources import inner_suffix
from cvqa.data.readers.delimited import delimited_sheet
from cvqa.data.readers.json_text import json_sheet
from cvqa.data.readers.sheet import HeaderScore, Sheet
from cvqa.data.readers.text import read_text
from cvqa.storage.files import reading


def open_sheet(path: Path, score: HeaderScore, encoding: str | None = None) -> Sheet:
    if path.exists() and not path.is_file():  # Reading a pipe would wait for ever.
        raise CvqaError(f"{path} is not a file.")
    with reading(path), path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"PAR1"):
        from cvqa.data.readers.parquet_file import parquet_sheet

        return parquet_sheet(path)
    if start.startswith(b"PK\x03\x04"):
        from cvqa.data.readers.excel import excel_sheet

        return excel_sheet(path, score)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise CvqaError(f"{path} is an old or password-protected workbook. Save it as xlsx or CSV.")
    if start.startswith(b"version https://git-lfs"):
        raise CvqaError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    warnings: list[str] = []
    text = read_text(path, encoding, warnings.append)
    if not re.search(r"\S", text):
        raise CvqaError(f"{path} is empty.")
    named_json = inner_suffix(path) in (".json", ".jsonl", ".ndjson")
    is_json = named_json or re.match(r'\s*(\{\s*"|\[\s*\{)', text)
    sheet = (json_sheet if is_json else delimited_sheet)(path, text, score)
    sheet.warnings += warnings
    return sheet
