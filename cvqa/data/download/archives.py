"""Unpack a zip file that came from the network, and so cannot be trusted."""

import shutil
import stat
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from cvqa.core.errors import CvqaError
from cvqa.core.progress import show_bytes, track
from cvqa.storage.files import atomic

MAX_ENTRIES = 1_000_000

_SPARE_BYTES = 100 * 10**6
_ENCRYPTED = 0x1
# zipfile holds only these methods to the declared size while it inflates them.
_BOUNDED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class BadArchiveError(CvqaError):
    """The fault is in the archive itself, so trying this copy again cannot help."""


def unpack_zip(archive: Path, folder: Path, max_bytes: int, wrapper: str | None = None) -> None:
    """Unpack into `folder`, once every entry is checked. A file appears whole or not at all.

    A top folder named `wrapper` is dropped from the paths. Hidden entries are left out: no data set
    needs one, and `folder` may hold a `.git`.
    """
    try:
        with zipfile.ZipFile(archive) as zipped:
            files = _plan(archive, zipped.infolist(), wrapper)
            size = sum(entry.file_size for entry in files.values())
            if size > max_bytes:
                raise BadArchiveError(
                    f"{archive} would unpack to {show_bytes(size)}, over the limit of "
                    f"{show_bytes(max_bytes)}."
                )
            files = {path: own for path, own in files.items() if not _is_there(folder / path, own)}
            size = sum(entry.file_size for entry in files.values())
            require_space(folder, size, f"Unpacking {archive.name}")
            for path, entry in track(files.items(), f"Unpacking {archive.name}", "file"):
                with (
                    atomic(folder / path) as scratch,
                    zipped.open(entry) as source,
                    scratch.open("wb") as target,
                ):
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise BadArchiveError(f"{archive} is damaged, or not a zip file: {error}.") from error


def _is_there(path: Path, entry: zipfile.ZipInfo) -> bool:
    """An interrupted run leaves whole files, so one that differs is not cvqa's to replace."""
    if not path.exists():
        return False
    if path.is_file() and path.stat().st_size == entry.file_size:
        checksum = 0
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                checksum = zlib.crc32(block, checksum)
        if checksum == entry.CRC:
            return True
    raise CvqaError(
        f"{path} exists, and differs from the data set's. Move it away or choose another folder, "
        "and run the command again."
    )


def require_space(folder: Path, size: int, purpose: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    free, needed = shutil.disk_usage(folder).free, size + _SPARE_BYTES
    if free < needed:
        raise CvqaError(
            f"{purpose} needs {show_bytes(needed)} in {folder}, but only {show_bytes(free)} is "
            "free. Make room or choose another folder, and run the command again."
        )


def _plan(
    archive: Path, entries: list[zipfile.ZipInfo], wrapper: str | None
) -> dict[Path, zipfile.ZipInfo]:
    """The relative path of each file to write."""
    if len(entries) > MAX_ENTRIES:
        raise BadArchiveError(f"{archive} has more than {MAX_ENTRIES:,} entries.")
    files: dict[Path, zipfile.ZipInfo] = {}
    for entry in entries:
        if danger := _danger(entry):
            raise BadArchiveError(f"{archive} is refused: {entry.filename!r} {danger}.")
        parts = PureWindowsPath(entry.filename).parts
        if parts and parts[0] == wrapper:
            parts = parts[1:]
        hidden = any(part.startswith(".") or part == "__MACOSX" for part in parts)
        if not parts or hidden or entry.is_dir():
            continue
        if files.setdefault(Path(*parts), entry) is not entry:
            raise BadArchiveError(f"{archive} is refused: {entry.filename!r} is in it twice.")
    if not files:
        raise BadArchiveError(f"{archive} holds no files.")
    return files


def _danger(entry: zipfile.ZipInfo) -> str | None:
    # Windows reads both kinds of slash, and drives, so a path that is safe there is safe anywhere.
    path = PureWindowsPath(entry.filename)
    if path.anchor or ".." in path.parts or ":" in entry.filename:
        return "points outside the folder"
    if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        return "is a link or a device"
    if entry.flag_bits & _ENCRYPTED:
        return "is encrypted"
    if entry.compress_type not in _BOUNDED_METHODS:
        return "is compressed in an unsupported way"
    return None
