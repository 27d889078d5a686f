"""Telling whether two runs were scored against the same test questions and answers."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from cvqa.core.hashing import digest


def label_digest(rows: pa.Table) -> str:
    """The same for the same questions and references, in any order and under any ids."""
    columns = (rows[name].to_pylist() for name in ("image", "question", "answers"))
    labels = [(image, text, sorted(own)) for image, text, own in zip(*columns, strict=True)]
    # With a prefix, since DVC's tables would show a digest such as 12e4 as a number.
    return f"sha256:{digest(sorted(labels))[:12]}"


def changed_since_commit(metrics: Mapping[str, Any], file: Path) -> list[str]:
    """The tasks whose test labels differ from those in Git's last commit of the metrics `file`."""
    shown = subprocess.run(["git", "show", f"HEAD:./{file.as_posix()}"], capture_output=True)
    try:
        before = json.loads(shown.stdout)["tasks"]
    except (ValueError, KeyError):  # It was never committed.
        return []
    return [
        task
        for task, now in metrics["tasks"].items()
        if before.get(task, {}).get("test_labels") not in (None, now["test_labels"])
    ]
