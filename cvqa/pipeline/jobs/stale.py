"""Which experts DVC is about to train. It runs stages one by one, so Ray must start them ahead."""

import hashlib
from pathlib import Path
from typing import Any

from cvqa.pipeline.project.sections import PARAMS_FILE, read_tasks, read_yaml
from cvqa.storage import layout

_LOCK = Path("dvc.lock")


def stale_experts() -> list[str]:
    """A wrong guess costs time alone: each stage still checks its own expert."""
    locked = read_yaml(_LOCK).get("stages", {}) if _LOCK.exists() else {}
    return [
        task
        for task in read_tasks()
        if not ((layout.EXPERTS / task).is_dir() and _is_current(locked.get(f"expert@{task}")))
    ]


def _is_current(entry: dict[str, Any] | None) -> bool:
    if not entry:
        return False
    params, recorded = read_yaml(PARAMS_FILE), entry.get("params", {}).get(str(PARAMS_FILE), {})
    return all(params.get(block) == values for block, values in recorded.items()) and all(
        _md5(Path(dependency["path"])) == dependency.get("md5")
        for dependency in entry.get("deps", [])
    )


def _md5(path: Path) -> str | None:
    return (
        hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
        if path.is_file()
        else None
    )
