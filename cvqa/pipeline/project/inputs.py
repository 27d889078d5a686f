"""What each stage depends on that DVC cannot be told in dvc.yaml.

For a cheap stage that is the code and libraries that it imports, and for a costly one only the
versions of its results. It is also the user's files, which may be a list, a folder that holds the
project, or absent.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cvqa import report
from cvqa.backbones.sources import is_folder, model_files
from cvqa.choice.data_params import choice_source_paths
from cvqa.core.errors import CvqaError
from cvqa.core.hashing import digest, folder_digest
from cvqa.data.params import source_paths
from cvqa.experts.vocabulary import read_answer_list
from cvqa.pipeline.project.own_code import own_code_inputs
from cvqa.pipeline.project.params import Params
from cvqa.pipeline.project.pipelines import DVC_FILE, is_frozen
from cvqa.pipeline.project.stages import stage_files
from cvqa.storage import kinds
from cvqa.storage.archive import Archive
from cvqa.storage.fingerprint import fingerprint
from cvqa.storage.memo import hash_files

_COSTLY = {
    "features": (kinds.FEATURES, kinds.EMBEDDINGS, kinds.FLAWS),
    "expert": (kinds.EXPERTS,),
    "tables": (kinds.CELLS,),
    "baseline": (kinds.BASELINES,),
    "choice/features": (kinds.OPTION_FEATURES,),
}
_SEEDED = (
    "expert",
    "steps",
    "router",
    "calibrate",
    "studies",
    "compare",
    "report",
    "choice/mixture",
    "choice/studies",
    "choice/report",
)
# Files that a module reads, and that are as much its code as it is.
_TEMPLATES = {"cvqa.report.publishing": Path(report.__file__).with_name("templates")}


def stage_inputs(params: Params) -> dict[str, dict[str, Any]]:
    choice = params.pipeline == "choice"
    files = _choice_files(params) if choice else _continual_files(params)
    own = {} if choice else own_code_inputs(params)
    # DVC watches the blocks that hold the other seeds, in whose text nothing changes.
    for stage in _SEEDED if params.seed is not None else ():
        own.setdefault(stage, {})["seed"] = params.seed
    return {
        stage: {
            **_maker(stage, source),
            "files": files_digest(files.get(stage, [])),
            **own.get(stage, {}),
        }
        for stage, source in stage_files().items()
        if stage != "inputs" and stage.startswith("choice/") == choice
    }


def _continual_files(params: Params) -> dict[str, list[Path]]:
    for path in params.expert_files:
        read_answer_list(path)  # A bad one is refused now, not after the features.
    return {
        # A machine that only reruns the cheap stages need not have the data.
        "stream": ([] if DVC_FILE.exists() and is_frozen("stream") else source_paths(params.stream))
        + [path for task in params.stream.retired for path in Archive(task).folder.rglob("*")],
        "features": _weights(params.backbone.name, params.features.question_encoder),
        "expert": params.expert.files,
        "baseline": params.expert.files,
    }


def _choice_files(params: Params) -> dict[str, list[Path]]:
    cues = params.cues
    own = [Path(cues.file).expanduser()] if cues.file else []
    if own and not own[0].is_file():
        raise CvqaError(f"cues.file, {own[0]}, is missing.")
    return {
        "choice/questions": choice_source_paths(params.stream, params.choice_data),
        "choice/features": _weights(params.backbone.name),
        "choice/cues": own + _weights(cues.encoder),
    }


def _weights(*models: str) -> list[Path]:
    return [path for name in models if is_folder(name) for path in model_files(Path(name))]


def _maker(stage: str, source: Path) -> dict[str, Any]:
    if stage in _COSTLY:
        return {"versions": {k: v for kind in _COSTLY[stage] for k, v in kind.versions.items()}}
    code = fingerprint(source)
    read = {f"{name} reads": folder for name, folder in _TEMPLATES.items() if name in code}
    return {"code": code | {name: folder_digest(folder) for name, folder in read.items()}}


def files_digest(paths: Iterable[Path]) -> str | None:
    """One that cannot be read is left out: its reader reports it, with the rows that it affects."""
    if not (paths := sorted(paths)):
        return None
    hashes = hash_files(paths)
    return digest({path.as_posix(): own for path, own in hashes.items() if isinstance(own, str)})
