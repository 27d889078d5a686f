"""Writing a model's folder: from a project's trained parts."""

from collections.abc import Mapping
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.core.plugins import files_read, project_files
from cvqa.metrics.own_rules import class_of, open_scorer
from cvqa.routing.pooling import pooling_rule
from cvqa.routing.router import Router
from cvqa.serving.card_edits import stamped
from cvqa.serving.manifest import (
    CALIBRATION,
    CARD,
    CODE,
    EXPERTS,
    ROUTER,
    AnyManifest,
    Manifest,
    seal,
)
from cvqa.storage import layout
from cvqa.storage.files import atomic, copy, reading, write_text


def save_model(project: Path, manifest: Manifest, card: str, folder: Path) -> None:
    tasks = list(manifest.tasks)
    parts = {
        ROUTER: layout.router_file(tasks[-1]),
        CALIBRATION: layout.CALIBRATION,
        **{f"{EXPERTS}/{task}": layout.EXPERTS / task for task in tasks},
        **{f"{CODE}/{file}": Path(file) for file in _code_files(project, manifest)},
    }
    gather(
        {name: project / source for name, source in parts.items()}, manifest, card, folder, project
    )


def _code_files(project: Path, manifest: Manifest) -> list[str]:
    """Those of the user's classes, and the data files that they read."""

    def load() -> None:
        Router.load(project / layout.router_file(list(manifest.tasks)[-1]))
        pooling_rule(manifest.pooling, manifest.pooling_settings)
        for rule in filter(class_of, manifest.scoring.values()):
            open_scorer(rule)

    sources = [file for own in manifest.code for file in project_files(own)]
    return [*sources, *files_read(load)] if sources else []


def gather(
    parts: Mapping[str, Path],
    manifest: AnyManifest,
    card: str,
    folder: Path,
    project: Path = Path(),
) -> None:
    """The card ends with the user's own text, if the project has any."""
    if (notes := project / layout.CARD_NOTES).exists():
        with reading(notes):
            card += f"\n{notes.read_text(encoding='utf-8-sig').strip()}\n"
    with atomic(folder) as scratch:
        for name, source in parts.items():
            if not source.exists():
                raise CvqaError(f"{source} is missing. Run `dvc repro`.")
            copy(source, scratch / name)
        write_text(scratch / CARD, stamped(card))
        seal(scratch, manifest)
