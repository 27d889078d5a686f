"""data/retired/<task>/: a retired task's kept parts, which the stages copy in place of work."""

from functools import cached_property
from pathlib import Path
from typing import Any

from cvqa.core.errors import CvqaError
from cvqa.storage import layout
from cvqa.storage.files import read_record
from cvqa.storage.parquet import read_notes


class Archive:
    def __init__(self, task: str, folder: Path | None = None) -> None:
        self.task, self.folder = task, folder or layout.RETIRED / task
        self.record_file = self.folder / "retired.json"
        self.pointer = self.folder.with_name(f"{task}.dvc")
        self.rows = self.folder / "rows.parquet"
        self.splits = self.folder / "splits.parquet"
        self.features = self.folder / "features.parquet"
        self.embeddings = self.folder / "embeddings.parquet"
        self.expert = self.folder / "expert"
        self.router = self.folder / "router.safetensors"

    def cell(self, expert: str) -> Path:
        return self.folder / "cells" / f"{expert}.parquet"

    def shard(self, number: int) -> Path:
        return self.folder / "states" / f"{number}.safetensors"

    def image(self, image: str) -> Path:
        return self.folder / "states" / f"{image}.safetensors"

    @cached_property
    def record(self) -> dict[str, Any]:
        if not self.record_file.exists():
            raise CvqaError(
                f"stream.retired lists {self.task}, but {self.record_file} is missing. "
                "Run `dvc pull` or `dvc checkout`. If it was never retired, take it off the list "
                f"and run `cvqa retire {self.task}`."
            )
        return read_record(self.record_file)


def retirement_notes(task: str, root: Path = Path()) -> dict[str, Any] | None:
    """What stands in for a retired task's dropped rows. None for any other task."""
    return read_notes(root / layout.task_file(task)).get("retired")
