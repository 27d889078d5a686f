"""Running `dvc repro`, and timing its stages by the lines that it prints."""

import os
import re
import subprocess
import sys
import time
from collections import defaultdict, deque
from pathlib import Path

from cvqa.core.errors import CvqaError

DVC_ITSELF = "dvc"
"""The time before the first stage, and that spent on finding stages unchanged."""
_RUNS = re.compile(r"Running stage '(.+)':")
_SKIPS = re.compile(r"Stage '.+' (didn't change|is cached)")


def repro(project: Path) -> dict[str, float]:
    """Seconds by stage, with DVC's hashing of its outputs. They add up to the wall time."""
    # Stages run as `python`, which must be this one.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    seconds: defaultdict[str, float] = defaultdict(float)
    recent: deque[str] = deque(maxlen=20)
    stage, since = DVC_ITSELF, time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "dvc", "repro"],
        cwd=project,
        env={**os.environ, "PATH": path, "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            recent.append(line)
            if (runs := _RUNS.match(line)) or _SKIPS.match(line):
                now = time.perf_counter()
                seconds[stage] += now - since
                stage, since = runs[1] if runs else DVC_ITSELF, now
                print(line, end="", file=sys.stderr)
    seconds[stage] += time.perf_counter() - since
    if process.returncode:
        raise CvqaError(f"dvc repro failed:\n{''.join(recent)}")
    return dict(seconds)
