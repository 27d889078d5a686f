"""Where pretrained weights come from, and exactly which ones they are."""

from dataclasses import dataclass
from pathlib import Path

from cvqa.backbones.generative.families import FAMILIES
from cvqa.backbones.params import BackboneParams
from cvqa.core.errors import CvqaError
from cvqa.core.hashing import digest
from cvqa.storage.files import read_json
from cvqa.storage.memo import hash_files

TINY_MODELS = ("tiny-blip", "tiny-vilt", "tiny-flava", "tiny-smolvlm", "tiny-bert", "tiny-siglip")
_MODEL_FILES = (".json", ".txt", ".safetensors", ".bin")


@dataclass(frozen=True)
class Source:
    """A hub name and commit, a folder and the hash of its files, or a tiny random model."""

    name: str
    revision: str

    @property
    def weights(self) -> str:
        """The same for the same weights, wherever they lie."""
        return self.name if self.name in TINY_MODELS else self.revision


def backbone_identity(source: Source, params: BackboneParams) -> list[object]:
    """All that decides what a backbone computes. A setting added later leaves it as it is."""
    return [source.weights, params.model_dump(exclude={"name", "revision"}, exclude_defaults=True)]


def is_folder(name: str) -> bool:
    return name not in TINY_MODELS and Path(name).is_dir()


def model_files(folder: Path, *, template: bool = True) -> list[Path]:
    """A chat template counts only for a generative backbone, so that no other's hash changes."""
    config = folder / "config.json"
    chats = template and config.is_file() and read_json(config).get("model_type") in FAMILIES
    suffixes = (*_MODEL_FILES, ".jinja") if chats else _MODEL_FILES
    return sorted(path for path in folder.iterdir() if path.suffix in suffixes)


def pin(name: str, revision: str | None, *, template: bool = True) -> Source:
    """Fix what `name` means now, so that every later stage loads the same weights."""
    if name in TINY_MODELS:
        return Source(name, "random")
    if is_folder(name):
        hashes = hash_files(model_files(Path(name), template=template))
        if errors := [found for found in hashes.values() if isinstance(found, OSError)]:
            raise errors[0]
        return Source(name, digest({path.name: found for path, found in hashes.items()}))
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
