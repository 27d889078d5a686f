"""The text of a file, gzipped or not, in the encodings that people's tools write."""

import codecs
import gzip
import re
import zlib
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.data.parsing.limits import MAX_UNPACKED_BYTES, unpack_allowance
from cvqa.storage.files import reading

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ADVICE = "Save it as UTF-8, or name its encoding in stream.encoding."


def read_text(path: Path, encoding: str | None = None) -> str:
    data = _read_bytes(path)
    marked = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    stated = marked or encoding or _unmarked_utf16(data)
    try:
        text = data.decode(stated or "utf-8")
    except LookupError:
        raise CvqaError(f"stream.encoding: {encoding!r} is not a known encoding.") from None
    except UnicodeDecodeError as error:
        if not stated and b"\0" in data[:4096]:
            raise _not_text(path) from None
        text = "" if stated else _western(data)
        if not text:
            line = data.count(b"\n", 0, error.start) + 1
            tried = stated or "UTF-8 or Windows-1252"
            raise CvqaError(f"{path}, line {line}: the text is not {tried}. {_ADVICE}") from None
    if text[:4096].count("\0") > len(text[:4096]) / 20:
        raise _not_text(path)
    return text.removeprefix("\ufeff")


def _read_bytes(path: Path) -> bytes:
    with reading(path, EOFError, zlib.error), path.open("rb") as file:
        size = path.stat().st_size
        if size > MAX_UNPACKED_BYTES:
            raise CvqaError(f"{path} is over {MAX_UNPACKED_BYTES >> 30} GiB. Split it into parts.")
        if not file.peek(2).startswith(b"\x1f\x8b"):
            return file.read()
        parts, left = [], unpack_allowance(size)
        with gzip.open(file) as unpacked:
            while part := unpacked.read(2**24):
                parts.append(part)
                if (left := left - len(part)) < 0:
                    raise too_big_unpacked(path)
        return b"".join(parts)


def too_big_unpacked(path: Path) -> CvqaError:
    limit = unpack_allowance(path.stat().st_size) >> 20
    return CvqaError(f"{path} unpacks to over {limit:,} MiB, the limit for a file of its size.")


def _not_text(path: Path) -> CvqaError:
    return CvqaError(f"{path} is not a text, xlsx or Parquet file, or it is damaged.")


def _unmarked_utf16(data: bytes) -> str | None:
    start = data[:64]
    for name, high, low in (("utf-16-le", 1, 0), ("utf-16-be", 0, 1)):
        if start[high::2].count(0) > len(start) / 4 and 0 not in start[low::2]:
            return name
    return None


def _western(data: bytes) -> str:
    """Windows-1252 decodes nearly anything, so return nothing unless the result looks Western."""
    try:
        text = data.decode("cp1252")
    except UnicodeDecodeError:
        return ""
    other_script = re.search(r"[\xa1-\xff]{4}", text)
    partly_utf8 = re.search(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]", data)
    return "" if other_script or partly_utf8 else text
