"""Parquet files that are byte-stable and carry checksums, a format version and notes."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cvqa.core.errors import CvqaError
from cvqa.storage.files import FORMAT_VERSION, atomic, check_format, reading

_NOTES_KEY, _CHECKSUM_KEY = b"cvqa", b"cvqa_crc32"
ROW_GROUP = 4096
# Only cells cut to their top logits have this format, so that an older cvqa refuses just those.
_TOP_LOGITS_FORMAT = 2


def write_table(path: Path, table: pa.Table, **notes: Any) -> None:
    version = _TOP_LOGITS_FORMAT if notes.get("top_logits") else FORMAT_VERSION
    stamp = json.dumps({"format_version": version, **notes}, sort_keys=True).encode()
    metadata = {_NOTES_KEY: stamp, _CHECKSUM_KEY: _checksum(stamp)}
    # Page boundaries follow chunk boundaries, so equal tables need equal chunks for equal bytes.
    table = table.combine_chunks().replace_schema_metadata(metadata)
    with atomic(path) as scratch:
        pq.write_table(
            table,
            scratch,
            compression="zstd",
            row_group_size=ROW_GROUP,
            write_page_checksum=True,
            # A dictionary makes a matrix no smaller, and four times slower to read.
            use_dictionary=not any(map(pa.types.is_large_list, table.schema.types)),
        )


def read_notes(path: Path) -> dict[str, Any]:
    with _opened(path) as (_, notes):
        return notes


def read_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    with _opened(path) as (file, _):
        return _complete(file.read(columns), columns, file.metadata.num_rows)


def is_sound(path: Path) -> bool:
    """Whether every page matches its checksum. It holds one row group at a time."""
    try:
        with _opened(path) as (file, _):
            rows = sum(len(file.read_row_group(group)) for group in range(file.num_row_groups))
            return bool(rows == file.metadata.num_rows)
    except CvqaError:
        return False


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
        metadata = file.schema_arrow.metadata or {}
        stamp = metadata.get(_NOTES_KEY, b"{}")
        if metadata.get(_CHECKSUM_KEY) not in (None, _checksum(stamp)):
            raise ValueError("its notes do not match their checksum")
        notes = dict(json.loads(stamp))
        version = notes.pop("format_version", None)
        if not (version == _TOP_LOGITS_FORMAT and notes.get("top_logits")):
            check_format(path, version)
        yield file, notes


def _checksum(stamp: bytes) -> bytes:
    return b"%08x" % zlib.crc32(stamp)


def _complete(table: pa.Table, columns: list[str] | None, rows: int) -> pa.Table:
    """Checksums leave out the footer, and Arrow reads around some damage to it in silence."""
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
