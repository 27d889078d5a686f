"""model.json: what a saved model is made of, and a checksum of each of its files."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationError, field_validator

from cvqa.backbones.params import BackboneParams
from cvqa.core.errors import CvqaError
from cvqa.core.hashing import digest, file_digest
from cvqa.core.section import Section
from cvqa.storage.files import read_record, reading, write_record

MANIFEST = "model.json"
CARD = "README.md"
ROUTER = "router.safetensors"
CALIBRATION = "calibration.json"
EXPERTS = "experts"
CODE = "code"
MIXTURE = "mixture.safetensors"
PRETRAINED = "pretrained"

Role = Literal["backbone", "question_encoder"]
Weights = Literal["float32", "int8"]
# Models come from other people, and no name in one may lead out of its folder.
_Name = Annotated[str, Field(pattern=r"^[\w-]+$")]
_Inside = Annotated[str, Field(pattern=r"^([\w-]+/)*[^./\\:][^/\\:]*$")]


class Pretrained(Section):
    """Weights that cvqa did not train."""

    name: str
    revision: str
    """A hub commit, or the digest of a folder's files."""
    folder: str | None = None
    """Where they were, if `name` is a folder."""
    included: bool = False
    """Whether the model holds a copy, in pretrained/<role>."""


class AnyManifest(Section):
    pretrained: dict[Role, Pretrained]
    backbone: BackboneParams
    weights: Weights = "float32"
    """Of the backbone. With int8 the model holds them, and was calibrated with others."""
    files: dict[_Inside, str] = Field(default_factory=dict)
    """SHA-256 by path."""

    @field_validator("backbone")
    @classmethod
    def _fixed_precision(cls, params: BackboneParams) -> BackboneParams:
        """The device that serves a model must not choose, so an unknown one is the exact one."""
        unknown = params.precision == "auto"
        return params.model_copy(update={"precision": "float32"}) if unknown else params

    @property
    def short_digest(self) -> str:
        """The same for an exported copy, unless its weights were made smaller."""
        own = {
            name: sha for name, sha in self.files.items() if not name.startswith(f"{PRETRAINED}/")
        }
        weights = {role: found.revision for role, found in self.pretrained.items()}
        return digest(own, weights, *([] if self.weights == "float32" else [self.weights]))[:12]


class ChoiceManifest(AnyManifest):
    kind: Literal["choice"] = "choice"
    threshold: float = Field(0.0, ge=0, le=1)
    """The least probability of an answer."""


class Manifest(AnyManifest):
    """A continual model's. It names no kind."""

    tasks: dict[_Name, str]
    """Ids and labels, in the order learned."""
    question_pooling: str
    proposals: NonNegativeInt
    """Generated answers that each expert also scores; 0 if the experts use none."""
    own_proposals: NonNegativeInt = 0
    """Answers that each expert writes itself; 0 if the experts have heads."""
    learned_options: bool = False
    """Whether some task was learned among options."""
    router_inputs: list[str]
    top_k: PositiveInt
    risk: float | None
    """That all tasks share, if they do."""
    delta: float
    scoring: dict[_Name, str] = Field(default_factory=dict)
    """The rule that each task was learned and scored by."""
    pooling: str = "mixture"
    pooling_settings: dict[str, Any] = Field(default_factory=dict)
    code: list[str] = Field(default_factory=list)
    """The user's own classes that it runs. The files of those from a project are in `CODE`."""


def seal(folder: Path, manifest: AnyManifest) -> None:
    """Write the manifest of all that `folder` holds, but the card, which is its owner's to edit."""
    paths = {p.relative_to(folder).as_posix(): p for p in folder.rglob("[!.]*") if p.is_file()}
    files = {name: file_digest(paths[name]) for name in sorted(paths.keys() - {CARD, MANIFEST})}
    record = manifest.model_copy(update={"files": files}).model_dump()
    write_record(folder / MANIFEST, {**record, "checksum": digest(record)})


def read_manifest(folder: Path) -> Manifest | ChoiceManifest:
    """The manifest, once it and every file that it lists have proved whole."""
    path = folder / MANIFEST
    if not folder.is_dir():
        raise CvqaError(f"{folder} is not a folder. A model is one, such as data/model.")
    if not path.exists() and (folder / "dvc.yaml").exists():
        raise CvqaError(f"{folder} is a project. Its model is {folder / 'data' / 'model'}.")
    if not path.exists() and (folder / "model" / MANIFEST).exists():
        raise CvqaError(f"{folder} holds a model, in {folder / 'model'}. Name that folder.")
    record = read_record(path)
    if record.pop("checksum", None) != digest(record):
        raise _changed(path)
    try:
        manifest = (ChoiceManifest if "kind" in record else Manifest).model_validate(record)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise CvqaError(f"{path} is not a model that cvqa reads. {key}: {first['msg']}.") from None
    for name, checksum in manifest.files.items():
        with reading(folder / name):
            if file_digest(folder / name) != checksum:
                raise _changed(folder / name)
    return manifest


def _changed(path: Path) -> CvqaError:
    return CvqaError(f"{path} is damaged or was edited: its checksum differs. Get a fresh copy.")
