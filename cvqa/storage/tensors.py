"""Safetensors files that are byte-stable and carry a checksum, a format version and notes."""

import json
import mmap
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import numpy as np
from safetensors import SafetensorError, safe_open

from cvqa.core.errors import CvqaError
from cvqa.storage.files import FORMAT_VERSION, atomic, check_format, reading, settled_stamp

_NOTES_KEY = "cvqa"
# The notes are JSON within the header's JSON, and the checksum is the first of them.
_CHECKSUM = re.compile(rb'"cvqa":"\{\\"crc32\\": \\"(.{8})')
_verified: set[str] = set()


def write_tensors(path: Path, tensors: Mapping[str, Any], **notes: Any) -> None:
    """`tensors` are contiguous, and either all NumPy's or all torch's."""
    arrays = all(isinstance(own, np.ndarray) for own in tensors.values())
    library = import_module("safetensors.numpy" if arrays else "safetensors.torch")
    # One entry, because safetensors writes several in an order that differs between runs.
    stamp = json.dumps({"crc32": "0" * 8, "format_version": FORMAT_VERSION, **notes})
    with atomic(path) as scratch:
        library.save_file(dict(tensors), scratch, {_NOTES_KEY: stamp})
        found = _checksums(scratch)
        assert found
        place, _, checksum = found
        with scratch.open("r+b") as file:
            file.seek(place)
            file.write(checksum)


def read_tensors(
    path: Path, framework: Literal["pt", "numpy"] = "pt", *, mapped: bool = False
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The tensors and the notes. Experts' files and those of older releases have no checksum.

    Mapping opens the path twice, so it is for files that no other run replaces with other bytes.
    """
    with _opened(path, framework, "mmap" if mapped else "pread") as (file, notes):
        return {name: file.get_tensor(name) for name in file.keys()}, notes  # noqa: SIM118


def stored_notes(path: Path) -> dict[str, Any] | None:
    """For an entry of the store. None if it must be computed again.

    So must one without a checksum, since nothing else there could tell that it is damaged.
    """
    with suppress(CvqaError), _opened(path, "numpy", "pread", checked=True) as (_, notes):
        return notes
    return None


def is_stored(path: Path) -> bool:
    return stored_notes(path) is not None


@contextmanager
def _opened(
    path: Path, framework: str, backend: str, *, checked: bool = False
) -> Iterator[tuple[Any, dict[str, Any]]]:
    with reading(path, SafetensorError):
        _verify(path, checked)
        with safe_open(path, framework, backend=backend) as file:
            if notes := dict(json.loads((file.metadata() or {}).get(_NOTES_KEY, "{}"))):
                notes.pop("crc32", None)
                check_format(path, notes.pop("format_version", None))
            yield file, notes


def _verify(path: Path, required: bool) -> None:
    if (stamp := settled_stamp(path)) in _verified:
        return
    if found := _checksums(path):
        if found[1] != found[2]:
            raise ValueError("it does not match its checksum")
        if stamp:
            _verified.add(stamp)
    elif required:
        raise ValueError("it has no checksum")


def _checksums(path: Path) -> tuple[int, bytes, bytes] | None:
    """Where the checksum stands in the header, what it says, and the CRC-32 of every other byte."""
    with (
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        memoryview(content) as view,
    ):
        header = content[: 8 + int.from_bytes(content[:8], "little")]
        if not (found := _CHECKSUM.search(header)):
            return None
        start, end = found.span(1)
        return start, found[1], b"%08x" % zlib.crc32(view[end:], zlib.crc32(view[:start]))
