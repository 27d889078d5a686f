"""From an image's name in the data, however it was written, to its file."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from cvqa.data.parsing.records import BadRow, quote
from cvqa.data.parsing.sources import IMAGE_SUFFIXES, image_files

_COCO = re.compile(r"(?:coco_[a-z]+\d{4}_)?(\d{12})")


def base_name(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]


def image_key(name: str) -> str:
    """The name without folder, case or suffix; for a COCO image, its id."""
    stem, dot, suffix = _fold(base_name(name)).rpartition(".")
    if not dot or f".{suffix}" not in IMAGE_SUFFIXES:
        stem += dot + suffix
    coco = _COCO.fullmatch(stem)
    return str(int(coco[1])) if coco else stem


class ImageFinder:
    """Finds images under some folders and never outside them: only those are watched for edits."""

    def __init__(self, roots: Sequence[Path]) -> None:
        # Links stay as they are named, so no path is resolved.
        self._roots = {root: _parts(os.path.abspath(root)) for root in roots}  # noqa: PTH100
        self._root_of: dict[Path, Path] = {}
        self._by_key: dict[str, set[Path]] = defaultdict(set)
        # Some sets give every image one name, in a folder of its own.
        self._by_folder: dict[tuple[str, str], set[Path]] = defaultdict(set)
        self._written_in: dict[Path, str] = {}
        for root in self._roots:
            for path in image_files(root):
                key, folder = image_key(path.name), path.parent
                self._root_of.setdefault(path, root)
                self._by_key[key].add(path)
                self._by_folder[key, "" if folder == root else _fold(folder.name)].add(path)

    def find(self, name: str, beside: Path) -> Path:
        """`beside` is the data file's folder, against which a relative name is tried first."""
        if name.startswith("file://"):
            name = unquote(name.removeprefix("file://"))
        elif re.match(r"[a-z]+://", name):
            cause = f"image {quote(name)} is an address; download it and give the file's name"
            raise BadRow("missing image", cause)
        key = image_key(name)
        files = self._by_key[key]
        if (exact := beside / name) in files:
            return exact
        if named := [exact for root in self._roots if (exact := root / name) in files]:
            return self._the_one(name, named)
        folders = _parts(name)[:-1]
        if folders:
            files = self._by_folder[key, folders[-1]] | self._by_folder[key, ""]
        fits = {path: fit for path in files if (fit := self._fit(name, path))}
        top = max(fits.values(), default=None)
        best = sorted(path for path, fit in fits.items() if fit == top)
        if not best:
            raise BadRow("missing image", self._why_missing(name, beside))
        file = self._the_one(name, best)
        if folders and self._written_in.setdefault(file, folders[-1]) != folders[-1]:
            cause = (
                f"image {quote(name)} and its namesake in {quote(self._written_in[file])} "
                f"would both be {file}; put the images in the folders that the data names"
            )
            raise BadRow("ambiguous image", cause)
        return file

    def _the_one(self, name: str, files: list[Path]) -> Path:
        """Folders may overlap, or hold copies of one image. Any other tie is a bad row."""
        first, *others = files
        for other in others:
            apart = self._root_of[first] != self._root_of[other]
            if not (apart and filecmp.cmp(first, other, shallow=False)):
                cause = f"image {quote(name)} could be {first} or {other}; give its folder too"
                raise BadRow("ambiguous image", cause)
        return first

    def _fit(self, name: str, path: Path) -> tuple[bool, int] | None:
        """How well a file with the right key fits: by its whole name, then by its folders."""
        *folders, last = _parts(name)
        root = self._root_of[path]
        *inside, file = _parts(path.relative_to(root).as_posix())
        bare = Path(last).suffix not in IMAGE_SUFFIXES - {""}
        if not (last == file or bare or _COCO.fullmatch(Path(last).stem)):
            return None
        whole = self._roots[root] + inside
        if _ends_with(whole, folders):
            return last == file, len(folders)
        # A path from another machine. Its folders must agree, or cats/1.jpg finds dogs/1.jpg.
        others = {parts[-1] for parts in self._roots.values()} - {self._roots[root][-1]}
        if _ends_with(folders, inside) and others.isdisjoint(folders[-len(inside) - 1 :]):
            return last == file, len(inside)
        return None

    def _why_missing(self, name: str, beside: Path) -> str:
        roots = " or ".join(map(str, self._roots))
        if os.path.isfile(beside / name):  # noqa: PTH113 (Path raises on over-long names)
            if Path(name).suffix.lower() not in IMAGE_SUFFIXES:
                return f"{quote(name)} is not a kind of image that cvqa reads; save it as PNG"
            return (
                f"image {quote(name)} is hidden, or outside {roots}; "
                "give a folder that holds it as stream.images (--images)"
            )
        near = next(iter(self._by_key[image_key(name)]), None)
        hint = f", though {near} is" if near and len(self._by_key[image_key(name)]) == 1 else ""
        return f"image {quote(name)} is not in {roots}{hint}"


def _fold(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def _parts(name: str) -> list[str]:
    return [
        part for part in _fold(name).replace("\\", "/").split("/") if part not in ("", ".", "..")
    ] or [""]


def _ends_with(parts: list[str], end: list[str]) -> bool:
    return not end or parts[-len(end) :] == end
