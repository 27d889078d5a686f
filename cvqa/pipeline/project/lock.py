"""What dvc.lock says of the last run of a stage, and the files as they were then."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cvqa.pipeline.project.sections import PARAMS_FILE, read_yaml
from cvqa.pipeline.project.tools import ask_dvc
from cvqa.storage import layout
from cvqa.storage.files import copy


@dataclass(frozen=True)
class LockedStage:
    params: dict[str, Any]
    hashes: dict[Path, str]
    """The MD5 of each dependency and output."""

    def find(self, path: Path, made_by: str | None = None) -> Path | None:
        """In the workspace, or else in DVC's cache. Given its stage, also on DVC's remote."""
        if not (md5 := self.hashes.get(path)):
            return None
        return path if path.is_file() and _md5(path) == md5 else _cached(md5, made_by)

    def recover(self, folder: Path, made_by: str, target: Path) -> bool:
        """Copy an output folder to `target`, if DVC's cache or its remote has all of it."""
        if not (listing := _cached(self.hashes.get(folder, ""), made_by)):
            return False
        for file in json.loads(listing.read_bytes()):
            if not (found := _cached(file["md5"], made_by)):
                return False
            copy(found, target / Path(file["relpath"]).name)
        return True

    def made(self, folder: Path) -> bool:
        """Whether an expert's folder is what the stage left, by DVC's hash of a folder."""
        files = [{"md5": _md5(path), "relpath": path.name} for path in layout.expert_files(folder)]
        md5 = hashlib.md5(json.dumps(files).encode(), usedforsecurity=False).hexdigest()
        return f"{md5}.dir" in self.hashes.values()


def read_lock() -> dict[str, LockedStage]:
    """By the stage's name. Empty before the first run."""
    stages = read_yaml(layout.LOCK).get("stages", {}) if layout.LOCK.exists() else {}
    return {
        name: LockedStage(
            stage.get("params", {}).get(str(PARAMS_FILE), {}),
            {
                Path(file["path"]): file.get("md5", "")
                for file in (*stage.get("deps", []), *stage.get("outs", []))
            },
        )
        for name, stage in stages.items()
    }


def _cached(md5: str, made_by: str | None) -> Path | None:
    def within(cache: str | None) -> Path | None:
        path = Path(cache or ".dvc/cache", "files", "md5", md5[:2], md5[2:])
        return path if path.is_file() and _md5(path) == md5.removesuffix(".dir") else None

    if found := within(None):  # Its usual place, which needs no slow start of DVC.
        return found
    if not (found := within(cache := ask_dvc("cache", "dir"))) and made_by:
        ask_dvc("fetch", made_by)
    return found or within(cache)


def _md5(path: Path) -> str:
    return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
