"""Parquet, read in batches because a file in the hub's layout holds its images."""

import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cvqa.core.errors import CvqaError
from cvqa.data.parsing.limits import MAX_PARQUET_ROWS, unpack_allowance
from cvqa.data.readers.sheet import Cells, Sheet
from cvqa.data.readers.text import too_big_unpacked
from cvqa.storage.files import reading

_BATCH_ROWS = 256


def parquet_sheet(path: Path) -> Sheet:
    with reading(path, pa.ArrowException, AttributeError):
        schema, metadata = pq.read_schema(path), pq.read_metadata(path)
        classes = _class_names(schema)
    if metadata.num_rows > MAX_PARQUET_ROWS:
        raise CvqaError(f"{path} has over {MAX_PARQUET_ROWS:,} rows. Split it into parts.")
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    if max((g.total_byte_size for g in groups), default=0) > unpack_allowance(path.stat().st_size):
        raise too_big_unpacked(path)

    def rows() -> Iterator[Cells]:
        with reading(path, pa.ArrowException, IndexError), pq.ParquetFile(path) as file:
            for batch in file.iter_batches(_BATCH_ROWS):
                for row in _widen_floats(batch).to_pylist():
                    for column, names in classes.items():
                        known = row[column] is not None and row[column] >= 0
                        row[column] = names[row[column]] if known else None
                    yield row

    return Sheet(path, schema.names, enumerate(rows(), 1))


def _widen_floats(batch: pa.RecordBatch) -> pa.RecordBatch:
    """By way of text, or a 32-bit 0.1 would become the answer 0.100000001490116."""
    for place, field in enumerate(batch.schema):
        if pa.types.is_float32(field.type):
            wide = batch.column(place).cast(pa.string()).cast(pa.float64())
            batch = batch.set_column(place, field.name, wide)
    return batch


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """The hub stores a class as a number, and its name in the file's metadata."""
    notes = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        column: feature["names"]
        for column, feature in notes.get("info", {}).get("features", {}).items()
        if column in schema.names and isinstance(feature, dict) and "names" in feature
    }
