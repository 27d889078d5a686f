"""What an expert or a baseline reads of a task, as a hash that no file format changes."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from cvqa.core.hashing import digest
from cvqa.data.rows import read_rule
from cvqa.storage.parquet import content_digest, read_notes, read_table


def task_digest(rows: Path, features: Path) -> str:
    """The features follow from the rows and the backbone, but rounding can reorder proposals."""
    proposals = pc.list_flatten(read_table(features, ["proposals"])["proposals"])
    return digest(
        content_digest(read_table(rows, ["id", "image", "question", "answers", "split"])),
        content_digest(pa.table({"proposals": pc.struct_field(proposals, "text")})),
        read_rule(rows).name,
        read_notes(features)["revision"],
    )
