"""Running Git and DVC in a project."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from cvqa.core.errors import CvqaError


def git(folder: Path, *arguments: str, check: bool = False) -> str | None:
    """What it printed, or None if it failed."""
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True)
    if check and done.returncode:
        raise CvqaError(f"git failed in {folder}: {done.stderr.strip()}")
    return None if done.returncode else done.stdout


def dvc_digest(folder: Path, names: Iterable[str]) -> str:
    """The hash by which DVC would know `folder`, if it held just these files."""
    listing = []
    for name in sorted(names):
        with (folder / name).open("rb") as file:
            md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
        listing.append({"md5": md5.hexdigest(), "relpath": name})
    return f"{hashlib.md5(json.dumps(listing).encode(), usedforsecurity=False).hexdigest()}.dir"


def ask_dvc(*arguments: str) -> str | None:
    """What it printed in the working directory, or None if it failed."""
    command = [sys.executable, "-m", "dvc", *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return None if done.returncode else done.stdout.strip()


def dvc(folder: Path, *arguments: str, outcome: str, quiet: bool = False) -> None:
    """Its stages then run with this Python, whether or not its environment is active.

    If `quiet`, what it prints is shown only if it fails.
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    command, env = [sys.executable, "-m", "dvc", *arguments], {**os.environ, "PATH": path}
    kept, merged = (subprocess.PIPE, subprocess.STDOUT) if quiet else (None, None)
    with subprocess.Popen(command, cwd=folder, env=env, stdout=kept, stderr=merged) as process:
        try:
            printed, _ = process.communicate()
        except KeyboardInterrupt:
            process.communicate()  # It got the signal too, and has temporary folders to remove.
            raise
    if process.returncode:
        print((printed or b"").decode(errors="replace"), end="", file=sys.stderr)
        raise CvqaError(f"`dvc {arguments[0]}` failed, so {outcome}.")
