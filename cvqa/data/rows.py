"""What later stages need to know about a built stream."""

from pathlib import Path

import pyarrow as pa

from cvqa.storage.parquet import read_table

TASK_SCHEMA = pa.schema(
    [
        pa.field("id", pa.string(), nullable=False),
        pa.field("image", pa.string(), nullable=False),  # SHA-256 of the image file
        pa.field("image_name", pa.string(), nullable=False),
        pa.field("question", pa.string(), nullable=False),
        pa.field("answers", pa.list_(pa.string()), nullable=False),  # raw, one per annotator
        pa.field("split", pa.string(), nullable=False),
        pa.field("question_type", pa.string()),
        pa.field("options", pa.list_(pa.string())),
        pa.field("novel", pa.bool_(), nullable=False),
    ]
)


def read_image_paths(folder: Path) -> dict[str, Path]:
    """Where each image of the stream in `folder` can be opened, by its content hash."""
    table = read_table(folder / "images.parquet").to_pydict()
    return {image: Path(path) for image, path in zip(table["image"], table["path"], strict=True)}
