"""The project's own copies of its experts.

DVC deletes an expert before it runs that expert's stage, and the store may be empty or hold only
newer versions. So every run first copies the experts to .dvc/tmp/cvqa, where the stage finds them.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.core.hashing import digest
from cvqa.pipeline.keeping.format_1 import infer_provenance
from cvqa.pipeline.keeping.packing import pack, packed_provenance
from cvqa.pipeline.keeping.provenance import Provenance
from cvqa.pipeline.project.lock import read_lock
from cvqa.pipeline.project.params import Params
from cvqa.storage import layout
from cvqa.storage.files import check_format, read_json, sweep_partial


def stash_experts(params: Params) -> None:
    """Those of removed tasks too, so that putting a task back trains nothing."""
    sweep_partial(layout.STASH)
    for task in present_experts():
        if provenance := _in_workspace(task, params):
            stash(provenance)
    recover_absent(params.stream.live_tasks, params)


def recover_absent(tasks: list[str], params: Params) -> None:
    """In a fresh clone, take the experts that dvc.lock records from DVC, and do not train them."""
    for task in tasks:
        if not (layout.EXPERTS / task).is_dir() and not any(_stashed(task)):
            _recover(task, params)


def known_experts(task: str, params: Params) -> Iterator[tuple[Provenance, Path | None]]:
    """The latest first, each with its zip file, or with None if the workspace holds it."""
    if present := _in_workspace(task, params):
        yield present, None
    yield from _stashed(task)


def standing_request(task: str, params: Params) -> str | None:
    """A request that was met still stands once it is deleted, or an older expert would return."""
    latest = (provenance.request for provenance, _ in known_experts(task, params))
    return params.retrain.get(task) or next(latest, None)


def present_experts() -> list[str]:
    return sorted(path.parent.name for path in layout.EXPERTS.glob("[!.]*/expert.json"))


def stash(provenance: Provenance, folder: Path | None = None) -> None:
    """Copy an expert, by default the workspace's, and mark it as the latest of its task."""
    path = _place(provenance.task, provenance.files)
    if packed_provenance(path) != provenance:
        pack(folder or layout.EXPERTS / provenance.task, provenance, path)
    os.utime(path, ns=(now := time.time_ns(), now))


def _stashed(task: str) -> Iterator[tuple[Provenance, Path]]:
    for path in sorted(_folder(task).glob("*.zip"), key=lambda path: -path.stat().st_mtime_ns):
        if provenance := packed_provenance(path):
            yield provenance, path


def _in_workspace(task: str, params: Params) -> Provenance | None:
    """None if it is absent, or if it is damaged and a sound copy can stand in for it."""
    folder = layout.EXPERTS / task
    if not folder.is_dir() or task in params.stream.retired:
        return None
    if provenance := _identify(task, folder, params):
        return provenance
    if task not in params.stream.tasks or _has_copy(task, folder) or _recover(task, params):
        return None
    raise CvqaError(
        f"{folder} is damaged: its files are not those that were trained, and DVC has no copy. "
        f"Put them back, or delete that folder and run `cvqa retrain {task}`."
    )


def _identify(task: str, folder: Path, params: Params) -> Provenance | None:
    files = layout.expert_digest(folder)
    if recorded := _recorded(folder):
        return recorded if recorded.files == files else None
    if known := packed_provenance(_place(task, files)):
        return known
    locked = read_lock().get(f"expert@{task}")
    if (locked and not locked.made(folder)) or not (folder / "expert.json").exists():
        return None
    is_format_1 = read_json(folder / "expert.json").get("format_version") == 1
    return infer_provenance(task, folder, locked, params) if is_format_1 else None


def _recorded(folder: Path) -> Provenance | None:
    path = folder / layout.PROVENANCE
    try:
        version = read_json(path).get("format_version")
    except CvqaError:
        return None
    check_format(path, version)  # One from a later release is not damaged.
    with suppress(CvqaError):
        return Provenance.read(path)
    return None


def _has_copy(task: str, damaged: Path) -> bool:
    recorded = _recorded(damaged)
    return any(not recorded or recorded.files == copy.files for copy, _ in _stashed(task))


def _recover(task: str, params: Params) -> bool:
    if not (locked := read_lock().get(stage := f"expert@{task}")):
        return False
    with tempfile.TemporaryDirectory(prefix="cvqa-") as scratch:
        found = locked.recover(layout.EXPERTS / task, stage, folder := Path(scratch))
        if provenance := found and _identify(task, folder, params):
            stash(provenance, folder)
    return bool(provenance)


def _place(task: str, files: str) -> Path:
    return _folder(task) / f"{files[:32]}.zip"


def _folder(task: str) -> Path:
    return layout.STASH / digest(task)[:16]
