"""Parquet files that are byte-stable and carry checksums, a format version and notes."""

import json
import mmap
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cvqa.core.hashing import digest
from cvqa.storage.files import FORMAT_VERSION, atomic, check_format, reading, settled_stamp

ROW_GROUP = 4096
_NOTES_KEY, _CHECKSUM_KEY = b"cvqa", b"cvqa_file_crc32"
_NOTES_CHECKSUM_KEY = b"cvqa_crc32"  # of format 1, which had no checksum of the whole file
_DIGEST_ROWS = 4096
_BLANK = b"0" * 8
_verified: set[str] = set()


def write_table(path: Path, table: pa.Table, **notes: Any) -> None:
    stamp = json.dumps({"format_version": FORMAT_VERSION, **notes}, sort_keys=True)
    # Page boundaries follow chunk boundaries, so equal tables need equal chunks for equal bytes.
    table = table.combine_chunks().replace_schema_metadata({_NOTES_KEY: stamp})
    # A dictionary makes a matrix no smaller, and four times slower to read.
    dictionary = not any(map(pa.types.is_large_list, table.schema.types))
    with atomic(path) as scratch:
        with pq.ParquetWriter(
            scratch, table.schema, compression="zstd", use_dictionary=dictionary
        ) as writer:
            writer.write_table(table, row_group_size=ROW_GROUP)
            writer.add_key_value_metadata({_CHECKSUM_KEY: _BLANK})
        place, checksum = _file_checksum(scratch, _BLANK)
        with scratch.open("r+b") as file:
            file.seek(place)
            file.write(checksum)


def read_notes(path: Path) -> dict[str, Any]:
    with _opened(path) as (_, notes):
        return notes


def read_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    with _opened(path) as (file, _):
        return _complete(file.read(columns), columns, file.metadata.num_rows)


def content_digest(table: pa.Table) -> str:
    """A hash of the values alone. A file's bytes also hold the version of Arrow that wrote it."""
    starts = range(0, len(table), _DIGEST_ROWS)
    return digest([digest(table.slice(start, _DIGEST_ROWS).to_pydict()) for start in starts])


def read_rows(path: Path, columns: list[str] | None, rows: NDArray[np.intp]) -> pa.Table:
    """These rows, in this order. It decodes only their row groups, and one at a time."""
    with _opened(path) as (file, _):
        ordered, places = np.unique(rows, return_inverse=True)
        parts: list[pa.Table] = []
        start = 0
        for group in range(file.num_row_groups):
            size = file.metadata.row_group(group).num_rows
            wanted = ordered[(start <= ordered) & (ordered < start + size)] - start
            if len(wanted) or not (len(rows) or parts):
                part = _complete(file.read_row_group(group, columns), columns, size)
                parts.append(part if len(wanted) == size else part.take(wanted))
            start += size
        table = pa.concat_tables(parts)
        return _complete(
            table if np.array_equal(ordered, rows) else table.take(places), columns, len(rows)
        )


@contextmanager
def _opened(path: Path) -> Iterator[tuple[pq.ParquetFile, dict[str, Any]]]:
    with (
        reading(path, pa.ArrowException),
        pq.ParquetFile(path, page_checksum_verification=True) as file,
    ):
        checksum = (file.metadata.metadata or {}).get(_CHECKSUM_KEY)
        if checksum is not None:
            _verify(path, checksum)
        metadata = file.schema_arrow.metadata or {}
        stamp, notes_checksum = metadata.get(_NOTES_KEY, b"{}"), metadata.get(_NOTES_CHECKSUM_KEY)
        if notes_checksum not in (None, b"%08x" % zlib.crc32(stamp)):
            raise ValueError("its notes do not match their checksum")
        notes = dict(json.loads(stamp))
        check_format(path, version := notes.pop("format_version", None))
        if version != 1 and checksum is None and notes_checksum is None:
            raise ValueError("it has lost its checksum")
        yield file, notes


def _verify(path: Path, checksum: bytes) -> None:
    """Parquet's own checksums leave out the footer and the pages' headers, so this covers all."""
    if (stamp := settled_stamp(path)) in _verified:
        return
    if _file_checksum(path, checksum)[1] != checksum:
        raise ValueError("it does not match its checksum")
    if stamp:
        _verified.add(stamp)


def _file_checksum(path: Path, written: bytes) -> tuple[int, bytes]:
    """Where the checksum stands in the file, and the CRC-32 of every other byte."""
    label = _CHECKSUM_KEY + b"\x18\x08"  # In Thrift, the next field is a string of 8 bytes.
    with (
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        memoryview(content) as view,
    ):
        place = content.rfind(label + written) + len(label)
        before = zlib.crc32(view[:place])
        return place, b"%08x" % zlib.crc32(view[place + len(_BLANK) :], before)


def _complete(table: pa.Table, columns: list[str] | None, rows: int) -> pa.Table:
    """In format 1 no checksum covers the footer, and Arrow reads around some damage to it."""
    if missing := [name for name in columns or [] if name not in table.column_names]:
        raise ValueError(f"it has no column {missing[0]}")
    if len(table) != rows:
        raise ValueError(f"it has {len(table)} rows where {rows} are expected")
    return table


def matrix_column(matrix: NDArray[Any], present: NDArray[np.bool_] | None = None) -> pa.Array:
    """A list column of `matrix`'s rows. With `present`, they go to the rows that it marks."""
    present = np.ones(len(matrix), bool) if present is None else present
    offsets = np.concatenate([[0], np.cumsum(present) * matrix.shape[1]])
    return pa.LargeListArray.from_arrays(offsets, matrix.ravel(), mask=pa.array(~present))


def column_matrix(column: pa.ChunkedArray) -> NDArray[Any]:
    """The rows of a list column that are not null, as a matrix."""
    rows = len(column) - column.null_count
    values = column.combine_chunks().flatten().to_numpy()
    return values.reshape(rows, len(values) // max(rows, 1))
