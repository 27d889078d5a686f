"""What each stage depends on that DVC cannot be told in dvc.yaml.

That is the code and libraries that it imports, wherever they are installed, and the user's files,
which may be a list, a folder that holds the project, or absent.
"""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from cvqa.backbones.sources import is_folder, model_files
from cvqa.choice.data_params import choice_source_paths
from cvqa.core.errors import CvqaError
from cvqa.core.hashing import digest, file_digest, folder_digest
from cvqa.core.progress import track
from cvqa.data.params import source_paths
from cvqa.experts.vocabulary import read_answer_list
from cvqa.pipeline.project import presets
from cvqa.pipeline.project.params import Params
from cvqa.pipeline.project.stages import stage_files
from cvqa.storage.archive import Archive
from cvqa.storage.files import write_json
from cvqa.storage.fingerprint import fingerprint
from cvqa.storage.store import store_path

# File clocks are coarse: a file written just now could change again and keep its times.
_SETTLED_SECONDS = 2


def stage_inputs(params: Params) -> dict[str, dict[str, Any]]:
    choice = params.pipeline == "choice"
    files = _choice_files(params) if choice else _continual_files(params)
    return {
        stage: {"code": _code(source), "files": _files_digest(stage, files.get(stage, []))}
        for stage, source in stage_files().items()
        if stage != "inputs" and stage.startswith("choice/") == choice
    }


def _continual_files(params: Params) -> dict[str, list[Path]]:
    for path in params.expert.files:
        read_answer_list(path)  # A bad one is refused now, not after the features.
    return {
        "stream": source_paths(params.stream)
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
        "choice/cues": own + _weights(cues.encoder, cues.local.model),
    }


def _weights(*models: str) -> list[Path]:
    return [path for name in models if is_folder(name) for path in model_files(Path(name))]


def _code(source: Path) -> dict[str, str]:
    found = fingerprint(source)
    if presets.__name__ in found:
        found["presets"] = folder_digest(presets.FOLDER)
    return found


def _files_digest(stage: str, paths: Iterable[Path]) -> str | None:
    """Hash by content, but read only the files whose size or times have changed."""
    if not (paths := sorted(paths)):
        return None
    memory = store_path("hashes", f"{digest(str(Path.cwd()), stage)}.json")
    known: dict[str, str] = {}
    with suppress(OSError, ValueError):
        known = json.loads(memory.read_bytes())
    settled, contents = {}, {}
    for path in track(paths, "Hashing files", "file"):
        if not path.is_file():  # Its reader reports it, with the rows that it affects.
            continue
        stat = path.stat()
        stamp = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {path}"
        contents[path.as_posix()] = content = known.get(stamp) or file_digest(path)
        if time.time() - stat.st_ctime > _SETTLED_SECONDS:
            settled[stamp] = content
    if settled != known:
        write_json(memory, settled)
    return digest(contents)
