"""Where pretrained weights come from, and exactly which ones they are."""

from dataclasses import dataclass
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.core.hashing import digest, file_digest

TINY_MODELS = ("tiny-blip", "tiny-vilt", "tiny-flava", "tiny-bert", "tiny-siglip")
_MODEL_FILES = (".json", ".txt", ".safetensors", ".bin")


@dataclass(frozen=True)
class Source:
    """A hub name and commit, a folder and the hash of its files, or a tiny random model."""

    name: str
    revision: str


def is_folder(name: str) -> bool:
    return name not in TINY_MODELS and Path(name).is_dir()


def model_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix in _MODEL_FILES)


def pin(name: str, revision: str | None) -> Source:
    """Fix what `name` means now, so that every later stage loads the same weights."""
    if name in TINY_MODELS:
        return Source(name, "random")
    if is_folder(name):
        files = {path.name: file_digest(path) for path in model_files(Path(name))}
        return Source(name, digest(files))
    return Source(name, hub_file(name, revision, "config.json").parent.name)


def hub_file(name: str, revision: str | None, filename: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, filename, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(name, filename, revision=revision))
    except Exception as error:  # The hub client lets its HTTP library's own errors through.
        cause = str(error).strip().partition("\n")[0]
        raise CvqaError(
            f"{name!r} is not a folder, and its {filename} could not be had from the hub: {cause}"
        ) from error
