"""What dvc.lock says of the last run of a stage."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cvqa.pipeline.project.sections import PARAMS_FILE, read_yaml
from cvqa.storage import layout

_DVC_CACHE = Path(".dvc/cache/files/md5")


@dataclass(frozen=True)
class LockedStage:
    params: dict[str, Any]
    hashes: dict[Path, str]
    """The MD5 of each dependency and output."""

    def find(self, path: Path) -> Path | None:
        """The file as it was then: in the workspace, or else in DVC's cache."""
        md5 = self.hashes.get(path, "")
        places = path, _DVC_CACHE / md5[:2] / md5[2:]
        return next((place for place in places if place.is_file() and _md5(place) == md5), None)

    def made(self, folder: Path) -> bool:
        """Whether `folder` is what the stage left, by DVC's hash of a folder."""
        files = sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
        listing = json.dumps([{"md5": _md5(folder / name), "relpath": name} for name in files])
        md5 = hashlib.md5(listing.encode(), usedforsecurity=False).hexdigest()
        return self.hashes.get(folder) == f"{md5}.dir"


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


def _md5(path: Path) -> str:
    return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
