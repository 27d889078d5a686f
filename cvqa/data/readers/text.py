"""The text of a file, gzipped or not, in the encodings that people's tools write."""

import gzip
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
# for Chinese or Baltic text. It ranks the two byte orders of unmarked UTF-16.
_PREFERENCE = {
    **dict.fromkeys(("ascii", "utf_8", "utf_16", "utf_32"), 0),
    "cp1252": 1,
    **dict.fromkeys(("utf_16_le", "utf_16_be"), 2),
}
_ADVICE = "save it as UTF-8, or name its encoding in stream.encoding (or --encoding)"


def read_text(
    path: Path, encoding: str | None = None, warn: Callable[[str], None] = print_warning
) -> str:
    """A byte-order mark outranks `encoding`, which is one setting for all of a project's files."""
    data = _read_bytes(path)
    # Tables are full of punctuation, so only an opening that is plainly not text is ruled out.
    matches = charset_normalizer.from_bytes(
        data,
        steps=1,
        chunk_size=64,
        threshold=2,
        cp_isolation=list(_PREFERENCE),
        preemptive_behaviour=False,
    )
    match = min(matches, key=lambda found: _PREFERENCE[found.encoding], default=None)
    if encoding and not (match and match.bom):
        text = _decode_as_stated(path, data, encoding)
    elif match is None:
        raise CvqaError(f"{path} is not a text, xlsx or Parquet file. If it is text, {_ADVICE}.")
    else:
        text = str(match)
        if _PREFERENCE[match.encoding]:
            warn(_guess(path, match.encoding, text))
    # Files that were joined end to end have a byte-order mark each.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")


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
