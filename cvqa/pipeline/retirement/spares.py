"""A spare copy of each retired task's archive, which cannot be made again.

`git clean` deletes the workspace's copy and DVC's cache, and `dvc gc` the remote's. Neither looks
in Git's own folder, where the spares lie, and Git neither commits nor pushes what it finds there.
"""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.core.progress import print_warning
from cvqa.pipeline.sections import read_yaml
from cvqa.pipeline.tools import ask_dvc, dvc_digest, git
from cvqa.storage.archive import Archive
from cvqa.storage.files import atomic, copy, make_private, reading


def spares_folder() -> Path | None:
    """None outside Git. Worktrees share one, so it outlasts each of them."""
    found = git(Path(), "rev-parse", "--git-common-dir")
    return Path(found.rstrip("\n"), "cvqa", "retired") if found else None


def keep_spare(archive: Archive) -> bool:
    """Whether there is now a spare of the version that Git points to. Each has its own."""
    if not (version := _version(archive)) or not (spares := spares_folder()):
        return False
    if (spare := spares / archive.task / version).is_dir():
        return True
    names = [*archive.record["files"], archive.record_file.name]
    if not all((archive.folder / name).is_file() for name in names):
        return False
    if dvc_digest(archive.folder, names) != version:  # It is damaged, or another branch's.
        return False
    make_private(spares)
    with atomic(spare) as scratch:
        for name in names:
            copy(archive.folder / name, scratch / name)
    return True


def restore_archives(tasks: Iterable[str]) -> None:
    """Bring back the archives that are gone, and make the spares that are lacking."""
    for archive in map(Archive, tasks):
        if not archive.record_file.exists():
            _restore(archive)
        elif "DVC_EXP_BASELINE_REV" not in os.environ:  # An experiment may be a passing copy.
            keep_spare(archive)


def _restore(archive: Archive) -> None:
    if not (spares := spares_folder()):
        return
    # Until it is committed, the pointer can be cleaned away too.
    if not (found := sorted((spares / archive.task).glob(_version(archive) or "*.dir"))):
        return
    if len(found) > 1:
        raise CvqaError(
            f"{archive.pointer} is missing, and {archive.task} was retired more than once. Copy "
            f"the right folder of {found[0].parent} to {archive.folder}, and `dvc add` it."
        )
    spare = Archive(archive.task, found[0])
    for name in (*spare.record["files"], spare.record_file.name):  # The record marks it as whole.
        copy(spare.folder / name, archive.folder / name)
    print(f"Restored {archive.folder} from {spare.folder}.", file=sys.stderr)
    if ask_dvc("add", str(archive.folder)) is None:
        print_warning(f"Run `dvc add {archive.folder}`, so that `dvc push` has it to send.")


def _version(archive: Archive) -> str | None:
    if not archive.pointer.exists():
        return None
    with reading(archive.pointer, LookupError):
        return Path(read_yaml(archive.pointer)["outs"][0]["md5"]).name
