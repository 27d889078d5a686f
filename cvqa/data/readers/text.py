"""The text of a file, gzipped or not, in the encodings that people's tools write."""

import gzip
import math
import re
import zlib
from collections.abc import Callable
from pathlib import Path

import charset_normalizer

from cvqa.core.errors import CvqaError
from cvqa.core.progress import print_warning
from cvqa.data.parsing.limits import MAX_UNPACKED_BYTES, unpack_allowance
from cvqa.data.parsing.records import quote
from cvqa.storage.files import reading

# The candidates, lower first. Left to itself, the detector takes a short table with one accent
# for Chinese or Baltic text.
_PREFERENCE = {
    **dict.fromkeys(("ascii", "utf_8", "utf_16", "utf_32"), 0),
    "cp1252": 1,
    **dict.fromkeys(("utf_16_le", "utf_16_be"), 2),
}
# UTF-8's accents, signs and byte-order mark in a file that is only partly UTF-8.
_GARBLED = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\xbf]{2}|\xef\xbb\xbf")
_ADVICE = "save it as UTF-8, or name its encoding in stream.encoding (or --encoding)"


def read_text(
    path: Path, encoding: str | None = None, warn: Callable[[str], None] = print_warning
) -> str:
    """A byte-order mark outranks `encoding`, which is one setting for all of a project's files."""
    data = _read_bytes(path)
    # The detector's threshold is for prose, and would rule out tables that are full of signs.
    matches = charset_normalizer.from_bytes(
        data,
        steps=1,
        chunk_size=64,
        threshold=math.inf,
        cp_isolation=list(_PREFERENCE),
        preemptive_behaviour=False,
    )
    # It can mistake the readings as Windows-1252 and UTF-16 for one text, and nest them.
    readings = [each for found in matches for each in (found, *found.submatch)]
    match = min(
        filter(_ascii_share, readings),
        key=lambda found: (_PREFERENCE[found.encoding], -_ascii_share(found)),
        default=None,
    )
    if encoding and not (match and match.bom):
        text = _decode_as_stated(path, data, encoding)
    elif match is None:
        raise CvqaError(f"{path} is not a text, xlsx or Parquet file. If it is text, {_ADVICE}.")
    elif match.encoding == "cp1252" and _GARBLED.search(data):
        text = _decode_as_stated(path, data, "utf-8")  # It names the first line that is not.
    else:
        text = str(match)
        if _PREFERENCE[match.encoding]:
            warn(_guess(path, match.encoding, text))
    # Files that were joined end to end have a byte-order mark each.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n").replace("\r\ufeff", "\r")


def _ascii_share(match: charset_normalizer.CharsetMatch) -> float:
    """Of the opening. Every table has some, and one that is wrongly decoded has none, or NULs."""
    opening = str(match)[:1024] or " "
    if opening.count("\0") > len(opening) / 20:
        return 0
    return len(opening.encode("ascii", "ignore")) / len(opening)


def _decode_as_stated(path: Path, data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except LookupError:
        raise CvqaError(f"stream.encoding: {encoding!r} is not a known encoding.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CvqaError(f"{path}, line {line}: the text is not {encoding}; {_ADVICE}.") from None


def _guess(path: Path, encoding: str, text: str) -> str:
    """Shows the first text that depends on the guess, by which the user can judge it."""
    example = ""
    if found := re.search(r"[^\0-\x7f]", text):
        at = found.start()
        start = max(text.rfind("\n", 0, at) + 1, at - 20)
        line, words = text.count("\n", 0, at) + 1, text[start : at + 20].partition("\n")[0]
        example = f": line {line} has {quote(words.strip())}"
    return (
        f"{path.name} is not UTF-8, and its encoding was guessed to be {encoding}{example}. "
        f"If that is wrong, {_ADVICE}."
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
