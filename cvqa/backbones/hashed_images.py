"""Opening an image that the data names by the hash of its file."""

import hashlib
from pathlib import Path

from PIL import Image

from cvqa.core.errors import CvqaError
from cvqa.data.images import load_image
from cvqa.storage.files import reading


def load_hashed_image(path: Path, image: str) -> Image.Image:
    """What is computed from it is stored under `image`, so other content must be refused."""
    with reading(path):
        content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != image:
        raise CvqaError(f"{path} has changed since the data was read. Run `dvc repro`.")
    return load_image(content)
