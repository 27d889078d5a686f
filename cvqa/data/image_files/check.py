"""Find, hash and decode every image before any training, remembering the sound ones."""

import os
import sqlite3
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.core.hashing import digest, file_digest
from cvqa.core.progress import progress_bar
from cvqa.data import images
from cvqa.data.image_files.names import ImageFinder, base_name
from cvqa.data.parsing.records import BadRow, Log, Record, quote
from cvqa.storage.store import store_path

_BATCH = 512
_FEW = 100  # rows worth listing one by one when all their images are missing
# File clocks are coarse: a file written just now could change again and keep its times.
_SETTLED_SECONDS = 2


def attach_images(records: list[Record], log: Log) -> None:
    """Give each record its image's path and hash, or reject it."""
    finder = cache(ImageFinder)

    @cache
    def locate(roots: tuple[Path, ...], file: Path, name: str) -> Path | BadRow:
        try:
            return finder(roots).find(name, file.parent)
        except BadRow as error:
            return error

    places = [
        record.path or locate(record.source.image_roots, record.source.path, record.image_name)
        for record in records
    ]
    if len(records) > _FEW and all(isinstance(place, BadRow) for place in places):
        first = records[0]
        raise CvqaError(
            f"No image was found for any of the {len(records):,} rows. {first.source.path}, "
            f"{first.unit} {first.row}: {places[0]}. Give their folder as stream.images (--images)."
        )
    outcomes = dict(verify([place for place in dict.fromkeys(places) if isinstance(place, Path)]))
    for record, place in zip(records, places, strict=True):
        if isinstance(place, BadRow):
            log.reject_record(record, place)
        elif isinstance(outcome := outcomes[place], CvqaError):
            cause = str(outcome).replace("The image", f"image {quote(record.image_name)}", 1)
            log.reject_record(record, BadRow("broken image", cause))
        else:
            record.image_name = base_name(record.image_name) if record.path else place.name
            record.path, record.image = place, outcome


def verify(paths: list[Path]) -> Iterator[tuple[Path, str | CvqaError]]:
    """Each file's content hash, or why it cannot be decoded."""
    with (
        closing(_Memory()) as memory,
        ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool,
        progress_bar("Checking images", len(paths), "image") as bar,
    ):
        for start in range(0, len(paths), _BATCH):
            stamps = {path: _stamp(path) for path in paths[start : start + _BATCH]}
            known = {path: image for path in stamps if (image := memory.get(stamps[path]))}
            new = [path for path in stamps if path not in known]
            hashed = dict(zip(new, pool.map(_hash, new), strict=True))
            # The same bytes under another name or date need no second decoding.
            unseen = [p for p, h in hashed.items() if isinstance(h, str) and not memory.get(h)]
            errors = zip(unseen, pool.map(_decode, unseen), strict=True)
            hashed.update({path: error for path, error in errors if error})
            sound = {path: image for path, image in hashed.items() if isinstance(image, str)}
            memory.add([(key, h) for p, h in sound.items() for key in (stamps[p], h) if key])
            yield from {**known, **hashed}.items()
            bar.update(len(stamps))


def _stamp(path: Path) -> str | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    if time.time() - stat.st_ctime < _SETTLED_SECONDS:
        return None
    return digest(str(path.absolute()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def _hash(path: Path) -> str | CvqaError:
    try:
        if not path.is_file():  # A dangling link, or a pipe on which reading would hang.
            return CvqaError("The image is not a file")
        return file_digest(path)
    except OSError as error:
        return CvqaError(f"The image cannot be read: {error.strerror}")


def _decode(path: Path) -> CvqaError | None:
    try:
        images.load_image(path)
    except CvqaError as error:
        return CvqaError(str(error).replace(str(path), "The image", 1))
    return None


class _Memory:
    """Hashes of sound images, by file stamp and by content. Any failure is only a miss."""

    def __init__(self) -> None:
        loader = file_digest(Path(images.__file__))[:16]
        path = store_path("sound-images", f"{loader}.sqlite")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = self._connect(path)
        except (OSError, sqlite3.Error) as error:
            if type(error) is sqlite3.DatabaseError:  # Damaged, as opposed to busy or read-only.
                with suppress(OSError):
                    path.unlink()
            self._database = self._connect(":memory:")

    @staticmethod
    def _connect(path: Path | str) -> sqlite3.Connection:
        database = sqlite3.connect(path)
        database.execute("CREATE TABLE IF NOT EXISTS sound (key TEXT PRIMARY KEY, image TEXT)")
        return database

    def get(self, key: str | None) -> str | None:
        with suppress(sqlite3.Error):
            for (image,) in self._database.execute("SELECT image FROM sound WHERE key = ?", [key]):
                return image
        return None

    def add(self, entries: list[tuple[str, str]]) -> None:
        with suppress(sqlite3.Error), self._database:
            self._database.executemany("INSERT OR REPLACE INTO sound VALUES (?, ?)", entries)

    def close(self) -> None:
        self._database.close()
