"""Fetch published data sets into the layout that the readers expect."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.data.download.archives import BadArchiveError, unpack_zip
from cvqa.data.download.transfer import fetch
from cvqa.storage.files import write_text

_GB = 10**9
_STATE_FOLDER = ".cvqa-download"


@dataclass(frozen=True)
class RemoteZip:
    name: str
    url: str
    max_bytes: int  # Packed or unpacked, and well above the real size.
    wrapper: str | None = None


@dataclass(frozen=True)
class Download:
    homepage: str
    archives: tuple[RemoteZip, ...]
    images_hint: str | None = None


def _vqa(*stems: str) -> tuple[RemoteZip, ...]:
    site = "https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa"
    names = (f"v2_{stem}_mscoco.zip" for stem in stems)
    return tuple(RemoteZip(name, f"{site}/{name}", 4 * _GB) for name in names)


def _coco(*splits: str) -> tuple[RemoteZip, ...]:
    # The bucket behind images.cocodataset.org, by the name under which it serves HTTPS.
    site = "https://s3.amazonaws.com/images.cocodataset.org/zips"
    return tuple(RemoteZip(f"{split}.zip", f"{site}/{split}.zip", 40 * _GB) for split in splits)


DATA_SETS = {
    "vqa-v2": Download(
        "https://visualqa.org",
        _vqa("Questions_Train", "Annotations_Train", "Questions_Val", "Annotations_Val"),
        "For its images, run: cvqa download coco --to {folder}",
    ),
    "vqa-v2-test": Download(
        "https://visualqa.org",
        _vqa("Questions_Test"),
        "For its images, run: cvqa download coco-test --to {folder}",
    ),
    "coco": Download("https://cocodataset.org", _coco("train2014", "val2014")),
    "coco-test": Download("https://cocodataset.org", _coco("test2015")),
    "tdiuc": Download(
        "https://kushalkafle.com/projects/tdiuc.html",
        (RemoteZip("TDIUC.zip", "https://kushalkafle.com/data/TDIUC.zip", 8 * _GB, "TDIUC"),),
        "For its COCO images, run: cvqa download coco --to {folder}/Images\n"
        "Its Visual Genome images are not fetched: the homepage says how to get them.",
    ),
    "vqa-rad": Download(
        "https://osf.io/89kps/",
        (
            RemoteZip(
                "vqa-rad.zip",
                "https://files.osf.io/v1/resources/89kps/providers/osfstorage/?zip=",
                2 * _GB,
            ),
        ),
    ),
}


def download_data_set(
    name: str, folder: Path, report: Callable[[str], None], mirror: str | None = None
) -> None:
    """Fetch and unpack each archive that `folder` does not have yet, telling `report` as it goes.

    `mirror` is the address of a folder that serves the same archives by name.
    """
    if name not in DATA_SETS:
        raise CvqaError(f"Unknown data set {name!r}: choose one of {', '.join(DATA_SETS)}.")
    if folder.exists() and not folder.is_dir():
        raise CvqaError(f"{folder} is a file, not a folder.")
    data_set = DATA_SETS[name]
    report(f"Terms of use and how to cite it: {data_set.homepage}")
    state = folder / _STATE_FOLDER
    for archive in data_set.archives:
        packed, done = state / archive.name, state / f"{archive.name}.done"
        if done.exists():
            report(f"{archive.name} is already unpacked. To fetch it again, delete {done}")
            continue
        url = f"{mirror.rstrip('/')}/{archive.name}" if mirror else archive.url
        if not packed.exists():
            report(f"Downloading {url}")
            fetch(url, packed, archive.max_bytes)
        try:
            unpack_zip(packed, folder, archive.max_bytes, archive.wrapper)
        except BadArchiveError as error:
            packed.unlink()
            raise CvqaError(f"{error} It was deleted; the next run fetches it again.") from error
        write_text(done, f"{url}\n")
        packed.unlink()
    report(f"{name} is in {folder}")
    if data_set.images_hint:
        report(data_set.images_hint.format(folder=folder))
