"""The text of a file, gzipped or not, in the encodings that people's tools write."""

import gzip
import zlib
from collections.abc import Callable
from pathlib import Path

import chardet

from cvqa.core.errors import CvqaError
from cvqa.core.progress import print_warning
from cvqa.data.notices import notice
from cvqa.data.parsing.limits import MAX_UNPACKED_BYTES, unpack_allowance
from cvqa.data.parsing.records import quote
from cvqa.storage.files import reading

_MARKED = ("utf-8-sig", "utf-16", "utf-32")
_CERTAIN = ("ascii", "utf-8", *_MARKED)
# Among more, the detector would take a short table with one accent for Baltic or Turkish text.
_GUESSED = ("cp1252", "utf-16-le", "utf-16-be")
_ADVICE = "save it as UTF-8, or name its encoding in stream.encoding (or --encoding)"


def read_text(
    path: Path, encoding: str | None = None, warn: Callable[[str], None] = print_warning
) -> str:
    """A byte-order mark outranks `encoding`, which is one setting for all of a project's files."""
    data = _read_bytes(path)
    detected = chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=_CERTAIN + _GUESSED,
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    chosen = detected if detected in _MARKED else encoding or detected
    text = _decode(path, data, chosen)
    if "\0" in text[:16]:
        raise _not_text(path)
    if chosen and not encoding and chosen in _GUESSED:
        warn(_guess(path, chosen, text))
    # Files that were joined end to end have a byte-order mark each.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n").replace("\r\ufeff", "\r")


def _decode(path: Path, data: bytes, encoding: str | None) -> str:
    try:
        return data.decode(encoding or "utf-8")
    except LookupError:
        raise CvqaError(f"stream.encoding: {encoding!r} is not a known encoding.") from None
    except UnicodeDecodeError as error:
        if not encoding:
            raise _not_text(path) from None
        line = data.count(b"\n", 0, error.start) + 1
        raise CvqaError(f"{path}, line {line}: the text is not {encoding}; {_ADVICE}.") from None


def _not_text(path: Path) -> CvqaError:
    return CvqaError(f"{path} is not a text, xlsx or Parquet file. If it is text, {_ADVICE}.")


def _guess(path: Path, encoding: str, text: str) -> str:
    """Shows text that depends on the guess, from both ends, as a joined file may have two."""
    lines = [
        (number, line) for number, line in enumerate(text.split("\n"), 1) if not line.isascii()
    ]
    examples = []
    for number, line in dict(lines[:1] + lines[-1:]).items():
        at = next(place for place, letter in enumerate(line) if not letter.isascii())
        examples.append(f"line {number} has {quote(line[max(at - 20, 0) : at + 20].strip())}")
    return notice(
        "A file is not UTF-8, and its encoding was guessed.",
        f"{path.name} is not UTF-8, and its encoding was guessed to be {encoding}"
        f"{': ' * bool(examples)}{' and '.join(examples)}. If that is wrong, {_ADVICE}.",
    )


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
