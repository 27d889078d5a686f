"""Writing a model's folder: from a project's trained parts, or as a copy of another."""

import os
from collections.abc import Mapping
from pathlib import Path

from cvqa.backbones.sources import TINY_MODELS, Source, hub_file, is_folder, model_files
from cvqa.core.errors import CvqaError
from cvqa.core.plugins import project_files
from cvqa.serving.manifest import (
    CALIBRATION,
    CARD,
    CODE,
    EXPERTS,
    PRETRAINED,
    ROUTER,
    AnyManifest,
    Manifest,
    Role,
    read_manifest,
    seal,
)
from cvqa.serving.sources import Overrides, find_sources
from cvqa.storage import layout
from cvqa.storage.files import atomic, copy, write_text


def save_model(project: Path, manifest: Manifest, card: str, folder: Path) -> None:
    tasks = list(manifest.tasks)
    parts = {
        ROUTER: layout.router_file(tasks[-1]),
        CALIBRATION: layout.CALIBRATION,
        **{f"{EXPERTS}/{task}": layout.EXPERTS / task for task in tasks},
        **{f"{CODE}/{file}": Path(file) for own in manifest.code for file in project_files(own)},
    }
    gather({name: project / source for name, source in parts.items()}, manifest, card, folder)


def gather(parts: Mapping[str, Path], manifest: AnyManifest, card: str, folder: Path) -> None:
    with atomic(folder) as scratch:
        for name, source in parts.items():
            if not source.exists():
                raise CvqaError(f"{source} is missing. Run `dvc repro`.")
            copy(source, scratch / name)
        write_text(scratch / CARD, card)
        seal(scratch, manifest)


def export_model(model: Path, out: Path, with_backbone: bool, overrides: Overrides) -> None:
    manifest, out = read_manifest(model), out.resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise CvqaError(f"{out} already exists. Choose a new or empty folder.")
    if out == Path.cwd() or os.path.ismount(out):  # The finished copy replaces the empty folder.
        raise CvqaError(f"{out} cannot be replaced. Name a folder in it, such as {out / 'model'}.")
    if out.is_relative_to(model.resolve()):
        raise CvqaError(f"{out} is inside the model. Choose a folder elsewhere.")
    sources = find_sources(model, manifest, overrides) if with_backbone else {}
    own = [name for name in manifest.files if not name.startswith(f"{PRETRAINED}/")]
    with atomic(out) as scratch:
        for name in [*own, CARD] if (model / CARD).is_file() else own:
            copy(model / name, scratch / name)
        _include(sources, manifest, scratch / PRETRAINED)
        pretrained = {
            role: weights.model_copy(update={"included": with_backbone})
            for role, weights in manifest.pretrained.items()
        }
        seal(scratch, manifest.model_copy(update={"pretrained": pretrained}))


def _include(sources: Mapping[Role, Source], manifest: AnyManifest, folder: Path) -> None:
    for role, source in sources.items():
        from cvqa.backbones.pretrained import load_frozen
        from cvqa.backbones.registry import load_backbone

        # Loading downloads exactly the files that are needed, and proves that they work.
        model = (
            load_backbone(source, manifest.backbone, "cpu").model
            if role == "backbone"
            else load_frozen("AutoModel", source)[0]
        )
        files = model_files(_checkpoint(source))
        if not any(path.suffix == ".safetensors" for path in files):
            model.save_pretrained(folder / role)  # Older checkpoints are pickles.
        for path in files:
            if ".bin" not in path.suffixes and not path.name.startswith("."):
                copy(path, folder / role / path.name)


def _checkpoint(source: Source) -> Path:
    from cvqa.backbones.tiny import tiny_folder

    if source.name in TINY_MODELS:
        return tiny_folder(source.name)
    if is_folder(source.name):
        return Path(source.name)
    return hub_file(source.name, source.revision, "config.json").parent
