"""Parquet files that are byte-stable and carry a format version and notes."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cvqa.files import FORMAT_VERSION, atomic, check_format, reading

_NOTES_KEY = b"cvqa"
_ROW_GROUP = 4096


def write_table(path: Path, table: pa.Table, **notes: Any) -> None:
    stamp = json.dumps({"format_version": FORMAT_VERSION, **notes}, sort_keys=True)
    # Page boundaries follow chunk boundaries, so equal tables need equal chunks for equal bytes.
    table = table.combine_chunks().replace_schema_metadata({_NOTES_KEY: stamp})
    with atomic(path) as scratch:
        pq.write_table(table, scratch, compression="zstd", row_group_size=_ROW_GROUP)


def read_notes(path: Path) -> dict[str, Any]:
    with reading(path):
        notes = dict(json.loads((pq.read_schema(path).metadata or {}).get(_NOTES_KEY, "{}")))
    check_format(path, notes.pop("format_version", None))
    return notes


def read_table(path: Path, columns: list[str] | None = None) -> pa.Table:
    read_notes(path)
    with reading(path), pq.ParquetFile(path) as file:
        return file.read(columns)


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
