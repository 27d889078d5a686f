"""What the rest of the stream must keep to, once a task is retired."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import pyarrow.compute as pc

from cvqa.core.errors import CvqaError
from cvqa.core.hashing import file_digest
from cvqa.data.params import StreamParams
from cvqa.storage.archive import Archive
from cvqa.storage.parquet import read_table


def check_files(archive: Archive) -> None:
    for name, checksum in archive.record["files"].items():
        if not (path := archive.folder / name).is_file() or file_digest(path) != checksum:
            raise CvqaError(
                f"{path} is missing or damaged. Move {archive.folder} away, and the next run "
                "restores it from its spare copy. In a fresh clone, run `dvc pull`."
            )


def check_gone(params: StreamParams, archives: Sequence[Archive]) -> None:
    """Only a path that held retired tasks, and no other task of the stream, may be gone."""
    held: dict[Path, list[str]] = {}
    for archive in archives:
        for name, tasks in archive.record["sources"].items():
            # The data may have moved since, so the entry that ends most like it stands for it.
            shared = {path: _common_ending(path, Path(name)) for path in params.data_paths}
            for path, length in shared.items():
                if 0 < length == max(shared.values()):
                    held.setdefault(path, []).extend(tasks)
    for path in params.find_sources().gone:
        if not set(held.get(path, params.own_tasks)).isdisjoint(params.own_tasks):
            raise CvqaError(
                f"{path} is missing or empty, and did not hold retired tasks alone. Bring it back, "
                "or take it off stream.data."
            )


def _common_ending(first: Path, second: Path) -> int:
    pairs = zip(reversed(first.parts), reversed(second.parts), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def count_shared_images(archives: Sequence[Archive], task_files: Sequence[Path]) -> int:
    """Images that a live task has in another split than a retired task had."""
    live = [read_table(path, ["image", "split"]) for path in task_files]
    shared: set[str] = set()
    for archive in archives:
        old = read_table(archive.splits).rename_columns(["image", "was"])
        for rows in live:
            joined = rows.join(old, "image", join_type="inner")
            shared.update(joined.filter(pc.field("split") != pc.field("was"))["image"].to_pylist())
    return len(shared)
