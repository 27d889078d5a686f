"""Writing a model's folder: from a project's trained parts."""

from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.core.plugins import files_read, project_files
from cvqa.experts.expert import own_expert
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
    Manifest,
    seal,
)
from cvqa.storage import layout
from cvqa.storage.files import atomic, copy, reading, write_text


def save_model(manifest: Manifest, card: str) -> None:
    """Of the project in the working directory. The card ends with the user's own text."""
    parts = {
        CALIBRATION: layout.CALIBRATION,
        **{f"{EXPERTS}/{task}": layout.EXPERTS / task for task in manifest.tasks},
        **{f"{CODE}/{file}": Path(file) for file in _code_files(manifest)},
    }
    if layout.CARD_NOTES.exists():
        with reading(layout.CARD_NOTES):
            card += f"\n{layout.CARD_NOTES.read_text(encoding='utf-8-sig').strip()}\n"
    with atomic(layout.MODEL) as scratch:
        for name, source in parts.items():
            if not source.exists():
                raise CvqaError(f"{source} is missing. Run `dvc repro`.")
            copy(source, scratch / name)
        _last_router(manifest).save(scratch / ROUTER)
        write_text(scratch / CARD, stamped(card))
        seal(scratch, manifest)


def _last_router(manifest: Manifest) -> Router:
    return Router.load(layout.router_file(list(manifest.tasks)[-1]))


def _code_files(manifest: Manifest) -> list[str]:
    """Those of the user's classes, and the data files that they read."""

    def load() -> None:
        _last_router(manifest)
        for config in manifest.experts.values():
            own_expert(config)
        pooling_rule(manifest.pooling, manifest.pooling_settings)
        for rule in filter(class_of, manifest.scoring.values()):
            open_scorer(rule)

    sources = [file for own in manifest.code for file in project_files(own)]
    return [*sources, *files_read(load)] if sources else []
