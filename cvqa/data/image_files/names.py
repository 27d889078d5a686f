"""From an image's name in the data, however it was written, to its file."""

import os
import re
import unicodedata
from collections import defaultdict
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
    """Finds images under one folder and never outside it: only that folder is watched for edits."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._root_parts = _parts(os.path.abspath(root))  # noqa: PTH100 (links stay as named)
        self._by_key: dict[str, set[Path]] = defaultdict(set)
        # Some sets give every image one name, in a folder of its own.
        self._by_folder: dict[tuple[str, str], set[Path]] = defaultdict(set)
        self._written_in: dict[Path, str] = {}
        for path in image_files(root):
            key, folder = image_key(path.name), path.parent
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
        for exact in (beside / name, self.root / name):
            if exact in files:
                return exact
        folders = _parts(name)[:-1]
        if folders:
            files = self._by_folder[key, folders[-1]] | self._by_folder[key, ""]
        fits = {path: fit for path in files if (fit := self._fit(name, path))}
        top = max(fits.values(), default=None)
        best = sorted(path for path, fit in fits.items() if fit == top)
        if len(best) == 1:
            if folders and self._written_in.setdefault(best[0], folders[-1]) != folders[-1]:
                cause = (
                    f"image {quote(name)} and its namesake in {quote(self._written_in[best[0]])} "
                    f"would both be {best[0]}; put the images in the folders that the data names"
                )
                raise BadRow("ambiguous image", cause)
            return best[0]
        if best:
            cause = f"image {quote(name)} could be {best[0]} or {best[1]}; give its folder too"
            raise BadRow("ambiguous image", cause)
        raise BadRow("missing image", self._why_missing(name, beside))

    def _fit(self, name: str, path: Path) -> tuple[bool, int] | None:
        """How well a file with the right key fits: by its whole name, then by its folders."""
        *folders, last = _parts(name)
        *inside, file = _parts(path.relative_to(self.root).as_posix())
        bare = Path(last).suffix not in IMAGE_SUFFIXES - {""}
        if not (last == file or bare or _COCO.fullmatch(Path(last).stem)):
            return None
        whole = self._root_parts + inside
        if _ends_with(whole, folders):
            return last == file, len(folders)
        # A path from another machine. Its folders must agree, or cats/1.jpg finds dogs/1.jpg.
        if _ends_with(folders, inside):
            return last == file, len(inside)
        return None

    def _why_missing(self, name: str, beside: Path) -> str:
        if os.path.isfile(beside / name):  # noqa: PTH113 (Path raises on over-long names)
            if Path(name).suffix.lower() not in IMAGE_SUFFIXES:
                return f"{quote(name)} is not a kind of image that cvqa reads; save it as PNG"
            return (
                f"image {quote(name)} is hidden, or outside {self.root}; "
                "give a folder that holds it as stream.images (--images)"
            )
        near = next(iter(self._by_key[image_key(name)]), None)
        hint = f", though {near} is" if near and len(self._by_key[image_key(name)]) == 1 else ""
        return f"image {quote(name)} is not in {self.root}{hint}"


def _fold(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def _parts(name: str) -> list[str]:
    return [
        part for part in _fold(name).replace("\\", "/").split("/") if part not in ("", ".", "..")
    ] or [""]


def _ends_with(parts: list[str], end: list[str]) -> bool:
    return not end or parts[-len(end) :] == end
