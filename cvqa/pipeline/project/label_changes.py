"""Telling the user when a run was scored against other test labels than the last commit was."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cvqa.core.progress import print_warning
from cvqa.pipeline.project.tools import git


def warn_of_changed_labels(metrics: Mapping[str, Any], parts: str, file: Path) -> None:
    """`parts` is the key under which `metrics`, as written to `file`, has its tasks or sets.

    It is only printed, since a stage's files must not depend on Git's history.
    """
    try:
        before = json.loads(git(Path(), "show", f"HEAD:./{file.as_posix()}") or "")[parts]
    except (ValueError, KeyError):  # It was never committed.
        return
    changed = [
        name
        for name, now in metrics[parts].items()
        if before.get(name, {}).get("test_labels") not in (None, now["test_labels"])
    ]
    if changed:
        print_warning(
            f"test labels have changed since the last commit, in {', '.join(changed)}. "
            "`dvc metrics diff` therefore compares scores on different questions or answers."
        )
