"""Running Git and DVC in a project."""

import os
import subprocess
import sys
from pathlib import Path

from cvqa.core.errors import CvqaError


def git(folder: Path, *arguments: str, check: bool = False) -> str | None:
    """What it printed, or None if it failed."""
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
    if check and done.returncode:
        raise CvqaError(f"git failed in {folder}: {done.stderr.strip()}")
    return None if done.returncode else done.stdout


def ask_dvc(*arguments: str) -> str | None:
    """What it printed in the working directory, or None if it failed."""
    command = [sys.executable, "-m", "dvc", *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return None if done.returncode else done.stdout.strip()


def dvc(folder: Path, *arguments: str, outcome: str) -> None:
    """Its stages then run with this Python, whether or not its environment is active."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    command = [sys.executable, "-m", "dvc", *arguments]
    if subprocess.run(command, cwd=folder, env={**os.environ, "PATH": path}).returncode:
        raise CvqaError(f"`dvc {arguments[0]}` failed, so {outcome}.")
