"""The project's own copies of its experts.

DVC deletes an expert before it runs that expert's stage, and the store may be empty or hold only
newer versions. So every run first copies the experts to .dvc/tmp/cvqa, where the stage finds them.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.core.hashing import digest
from cvqa.pipeline.keeping.format_1 import infer_provenance
from cvqa.pipeline.keeping.packing import pack, packed_provenance
from cvqa.pipeline.keeping.provenance import Provenance
from cvqa.pipeline.project.params import Params
from cvqa.storage import layout
from cvqa.storage.files import read_json, sweep_partial


def stash_experts(params: Params) -> None:
    """Those of removed tasks too, so that putting a task back trains nothing."""
    sweep_partial(layout.STASH)
    for task in present_experts():
        if provenance := in_workspace(task, params):
            stash(provenance)


def present_experts() -> list[str]:
    return sorted(path.parent.name for path in layout.EXPERTS.glob("[!.]*/expert.json"))


def stash(provenance: Provenance) -> None:
    """Copy the expert that the workspace holds, and mark it as the latest of its task."""
    path = _place(provenance.task, provenance.files)
    if packed_provenance(path) != provenance:
        pack(layout.EXPERTS / provenance.task, provenance, path)
    os.utime(path, ns=(now := time.time_ns(), now))


def stashed(task: str) -> Iterator[tuple[Provenance, Path]]:
    """The latest first."""
    for path in sorted(_folder(task).glob("*.zip"), key=lambda path: -path.stat().st_mtime_ns):
        if provenance := packed_provenance(path):
            yield provenance, path


def in_workspace(task: str, params: Params) -> Provenance | None:
    """None if the workspace has no sound expert of this task, and none is about to be lost."""
    folder = layout.EXPERTS / task
    if not folder.is_dir() or task in params.stream.retired:
        return None
    files = layout.expert_digest(folder)
    if (folder / layout.PROVENANCE).exists():
        with suppress(CvqaError):
            if (recorded := Provenance.read(folder / layout.PROVENANCE)).files == files:
                return recorded
    elif known := packed_provenance(_place(task, files)):
        return known
    try:
        if (folder / layout.PROVENANCE).exists() or _format(folder) != 1:
            raise CvqaError(f"{folder} does not match its {layout.PROVENANCE}.")
        return infer_provenance(task, params)
    except CvqaError as damage:
        if any(stashed(task)) or task not in params.stream.tasks:
            return None
        raise CvqaError(
            f"{damage} Run `dvc checkout --force {folder.as_posix()}` or `dvc pull` to get the "
            "trained expert back, or delete that folder to train it again."
        ) from None


def _format(folder: Path) -> int:
    return read_json(folder / "expert.json").get("format_version", 0)


def _place(task: str, files: str) -> Path:
    return _folder(task) / f"{files[:32]}.zip"


def _folder(task: str) -> Path:
    return layout.STASH / digest(task)[:16]
