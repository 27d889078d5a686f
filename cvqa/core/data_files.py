"""Which of a project's files the user's own code reads.

Those that it reads while it is loaded are recorded, so that they count as part of it. Reading any
other later is refused, since results would not follow that file and a saved model would lack it.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from cvqa.core.errors import CvqaError

# What these open is not opened for the user's code, even if that called them.
_OTHER_READERS = ("cvqa.", "importlib._bootstrap", "importlib.metadata")
_FOLDER_NAME = re.compile(r"[\w-]+")
_LOADING = ContextVar("loading", default=False)
_RECORD = ContextVar[dict[str, Path] | None]("record", default=None)
_roots: dict[str, Path] = {}
"""The project of each of the user's source files."""
_counted: set[Path] = set()
_allowed: set[Path] = set()


@contextmanager
def loading(root: Path, sources: Iterable[str]) -> Iterator[None]:
    """Around the user's code while it may read files, which it then finds from `root`."""
    _listen()
    _roots.update({str(root / source): root for source in sources})
    # Older releases saved no data files, and such a model finds them in the working directory.
    moves = root != Path.cwd() and any(p.suffix != ".py" and p.is_file() for p in root.rglob("*"))
    token = _LOADING.set(True)
    try:
        with chdir(root) if moves else nullcontext():
            yield
    finally:
        _LOADING.reset(token)


@contextmanager
def recording() -> Iterator[dict[str, Path]]:
    """The files that are read while `loading`, by their paths from the root."""
    token = _RECORD.set(found := dict[str, Path]())
    try:
        yield found
    finally:
        _RECORD.reset(token)


def allow_folder(folder: Path) -> None:
    """For what a class saved itself, which results follow and a saved model holds."""
    _allowed.add(folder.absolute())


def read_so_far(root: Path) -> list[Path]:
    return sorted(path for path in _counted if path.is_relative_to(root) and path.is_file())


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open":
        return
    name, _, flags = arguments
    if isinstance(name, int) or flags & (os.O_WRONLY | os.O_RDWR):
        return
    if root := _reader_root(sys._getframe().f_back):
        _on_read(root, Path(os.fsdecode(name)))


def _reader_root(frame: FrameType | None) -> Path | None:
    while frame and not str(frame.f_globals.get("__name__")).startswith(_OTHER_READERS):
        if root := _roots.get(frame.f_code.co_filename):
            return root
        frame = frame.f_back
    return None


def _on_read(root: Path, given: Path) -> None:
    path = Path(os.path.abspath(given))  # noqa: PTH100 (a link in the project is its file)
    if path != root / given and root / given in _counted and root != Path.cwd():
        raise CvqaError(
            f"your class opens {given} from the working directory, but it is in {root}. "
            "Read it in __post_init__, or find it from Path(__file__).parent."
        )
    if not _is_data(path, root):
        return
    name = path.relative_to(root)
    if _LOADING.get():
        if not all(map(_FOLDER_NAME.fullmatch, name.parts[:-1])):
            raise CvqaError(
                f"your class reads {name}, which a saved model cannot hold. "
                "Name its folders with letters, digits, - and _ alone."
            )
        _counted.add(path)
        if (found := _RECORD.get()) is not None:
            found[name.as_posix()] = path
    elif path not in _counted and _allowed.isdisjoint(path.parents):
        raise CvqaError(
            f"your class reads {name} only once it is at work, so its results would not follow "
            "that file. Read it at the top of the class's file."
        )


def _is_data(path: Path, root: Path) -> bool:
    """Hidden files, such as .env, must not travel with a model. Libraries may lie in a project."""
    if not path.is_relative_to(root) or path.suffix == ".py" or not path.is_file():
        return False
    parts = path.relative_to(root).parts
    return not any(part.startswith(".") or part == "site-packages" for part in parts)
