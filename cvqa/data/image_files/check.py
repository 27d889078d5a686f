"""Find, hash and decode every image before any training, remembering the sound ones."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from pathlib import Path

from cvqa.core.batching import chunks
from cvqa.core.errors import CvqaError
from cvqa.core.progress import progress_bar
from cvqa.data import images
from cvqa.data.image_files.names import UNSUPPORTED, ImageFinder, base_name
from cvqa.data.parsing.records import BadRow, Log, Record, quote
from cvqa.storage import kinds
from cvqa.storage.fingerprint import package_digest
from cvqa.storage.memo import THREADS, Memo, hash_files

_BATCH = 512
_FEW = 100  # rows worth listing one by one when all their images are missing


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
        first, rows = records[0], f"any of the {len(records):,} rows"
        example = f"{first.source.path}, {first.unit} {first.row}: {places[0]}"
        if isinstance(places[0], BadRow) and places[0].kind == UNSUPPORTED:
            raise CvqaError(f"No image can be read for {rows}. {example}")
        raise CvqaError(
            f"No image was found for {rows}. {example}. Give their folder as stream.images "
            "(--images)."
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
    hashes = hash_files(paths)
    with (
        closing(Memo(kinds.SOUND_IMAGES.entry(package_digest()))) as sound,
        ThreadPoolExecutor(THREADS) as pool,
        progress_bar("Checking images", len(paths), "image") as bar,
    ):
        for batch in chunks(paths, _BATCH):
            read = {path: image for path in batch if isinstance(image := hashes[path], str)}
            # The same bytes under another name or date need no second decoding.
            unseen = [path for path, image in read.items() if not sound.get(image)]
            errors = dict(zip(unseen, pool.map(_decode, unseen), strict=True))
            sound.add({read[path]: "sound" for path, error in errors.items() if not error})
            for path in batch:
                if isinstance(found := hashes[path], OSError):
                    cause = f"cannot be read: {found.strerror}" if found.errno else "is not a file"
                    yield path, CvqaError(f"The image {cause}")
                else:
                    yield path, errors.get(path) or found
            bar.update(len(batch))


def _decode(path: Path) -> CvqaError | None:
    try:
        images.load_image(path)
    except CvqaError as error:
        return CvqaError(str(error).replace(str(path), "The image", 1))
    return None
