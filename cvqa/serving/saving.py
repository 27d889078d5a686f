"""Gathering a project's trained parts into one folder."""

from pathlib import Path

from cvqa.errors import CvqaError
from cvqa.files import atomic, copy, write_text
from cvqa.project import layout
from cvqa.serving.manifest import CALIBRATION, CARD, EXPERTS, ROUTER, Manifest, seal


def save_model(project: Path, manifest: Manifest, card: str, folder: Path) -> None:
    tasks = list(manifest.tasks)
    parts = {
        ROUTER: layout.router_file(tasks[-1]),
        CALIBRATION: layout.CALIBRATION,
        **{f"{EXPERTS}/{task}": layout.EXPERTS / task for task in tasks},
    }
    with atomic(folder) as scratch:
        for name, source in parts.items():
            if not (project / source).exists():
                raise CvqaError(f"{project / source} is missing. Run `dvc repro`.")
            copy(project / source, scratch / name)
        write_text(scratch / CARD, card)
        seal(scratch, manifest)
