"""What the user put among the pipeline's outputs, which DVC deletes before it runs their stage."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.core.progress import print_warning
from cvqa.pipeline.params_file import editing
from cvqa.pipeline.provenance import Provenance
from cvqa.pipeline.tools import dvc_digest, read_lock, recorded_files
from cvqa.serving.card_edits import own_passages, stamped
from cvqa.serving.manifest import CARD, MANIFEST
from cvqa.storage import layout
from cvqa.storage.files import copy, make_private, read_json, reading, remove, write_text

_RESULT_SUFFIXES = {".parquet", ".json", ".safetensors"}
# What file managers, Python and cvqa itself leave in a folder.
_LITTER = (
    *(".DS_Store", "._*", "Thumbs.db", "desktop.ini", "__pycache__"),
    *(".*.partial", ".draft"),
)


def save_user_files() -> None:
    _keep_card_edits()
    for path in [*_added_to_model(), *_added_to_reports(), *_added_to_results()]:
        target = set_aside(path)
        remove(path)
        print_warning(f"Moved {path} to {target}, since the pipeline replaces that folder.")


def _keep_card_edits() -> None:
    """The lines that the user wrote join the notes, with which every later card ends."""
    if not (card := layout.MODEL / CARD).is_file():
        return
    own = own_passages(text := _text(card))
    if own is None:  # It has lost its stamp, and only DVC knows what it was.
        locked = read_lock().get("model")
        names = [path.relative_to(layout.MODEL).as_posix() for path in _files(layout.MODEL)]
        if not locked or locked.hashes.get(layout.MODEL) != dvc_digest(layout.MODEL, names):
            set_aside(card, f"{card} may have been edited. Put your text in {layout.CARD_NOTES}.")
    elif own:
        set_aside(card, f"Your lines in {card} are now in {layout.CARD_NOTES}, and end each card.")
        with editing():
            notes = [_text(layout.CARD_NOTES).rstrip()] if layout.CARD_NOTES.exists() else []
            write_text(layout.CARD_NOTES, "\n\n".join([*notes, *own]) + "\n")
            write_text(card, stamped(text))  # So that the next run does not take them again.


def _added_to_model() -> list[Path]:
    try:
        own = {*read_json(layout.MODEL / MANIFEST)["files"], MANIFEST, CARD}
    except (CvqaError, KeyError):  # There is no model, or only a damaged one.
        return []
    return _besides(layout.MODEL, own)


def _added_to_reports() -> Iterator[Path]:
    yield from (path for path in _files(layout.PLOTS) if path.suffix != ".csv")
    if locked := read_lock().get("report"):
        for folder in locked.hashes:
            is_report = folder.parent == layout.REPORTS and folder.is_dir()
            names = [path.relative_to(folder).as_posix() for path in _files(folder) if is_report]
            changed = is_report and dvc_digest(folder, names) != locked.hashes[folder]
            if changed and (own := recorded_files(folder)):
                yield from _besides(folder, own)


def _added_to_results() -> Iterator[Path]:
    """A killed run leaves results that dvc.lock does not list, so these are told by their kind."""
    folders = [layout.STREAM, *layout.BASELINES.glob("[!.]*/")]
    for folder in layout.EXPERTS.glob("[!.]*/"):
        recorded = Provenance.of(folder)  # An expert of the user's own class may save any file.
        if not (recorded and recorded.describes(folder)):
            folders.append(folder)
    for folder in folders:
        for path in _files(folder):
            is_result = path.suffix in _RESULT_SUFFIXES or path.name == CARD
            if not is_result and path.parent != folder / "images":
                yield path


def _besides(folder: Path, own: set[str]) -> list[Path]:
    return [path for path in _files(folder) if path.relative_to(folder).as_posix() not in own]


def _files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.glob("*")):
        if any(map(path.match, _LITTER)):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _files(path)


def set_aside(path: Path, why: str | None = None) -> Path:
    """Copy it beside its earlier versions. It may hold anything, so Git must not take it."""
    make_private(layout.SET_ASIDE)
    first = layout.SET_ASIDE / path
    later = (first.with_stem(f"{path.stem}-{number}") for number in count(2))
    target = first
    while target.exists():
        if target.read_bytes() == path.read_bytes():
            return target
        target = next(later)
    copy(path, target)
    if why:
        print_warning(f"{why} The whole file is kept as {target}.")
    return target


def _text(path: Path) -> str:
    with reading(path):
        return path.read_text(encoding="utf-8-sig")
