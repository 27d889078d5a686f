"""Taking over the experts of formats 1 and 2. None of their files changes."""

import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

from cvqa.backbones.params import BackboneParams, FeatureParams
from cvqa.backbones.sources import Source
from cvqa.core.errors import CvqaError
from cvqa.core.hashing import file_digest
from cvqa.data.rows import read_rule, rule_for_rows
from cvqa.experts.params import ExpertParams
from cvqa.experts.vocabulary import Vocabulary
from cvqa.metrics.params import task_choice
from cvqa.migrations.records import CHOICE_TASK, DEFAULTS, provenance_file, upgrade_expert
from cvqa.pipeline.experts import recover_experts
from cvqa.pipeline.inputs import files_digest
from cvqa.pipeline.params import Params
from cvqa.pipeline.project import Project
from cvqa.pipeline.provenance import (
    RULE,
    Provenance,
    expert_settings,
    packed_provenance,
    rows_digest,
    wanted_expert,
)
from cvqa.pipeline.stream import write_stream
from cvqa.pipeline.tools import LockedStage, ask_dvc, dvc_digest, file_md5, read_lock
from cvqa.storage import kinds, layout
from cvqa.storage.files import atomic, copy, read_json, read_record, reading, write_record
from cvqa.storage.parquet import content_digest, read_notes, read_table
from cvqa.storage.tensors import read_tensors

_STASH = Path(".dvc/tmp/cvqa")
_OLD_MIXTURE = Path("data/choice/mixture.safetensors")
_OLD_QUESTIONS = Path("data/choice/questions/questions.parquet")
_CHANGED = "changed since"


def adopt_experts(params: Params) -> None:
    """Give a provenance to those of format 1, and the store those that format 2 put aside."""
    recover_experts(params.stream.live_tasks)
    stashed = {}
    for path in sorted(_STASH.glob("*/*.zip"), key=lambda path: path.stat().st_mtime_ns):
        if found := packed_provenance(path):
            stashed[found.files] = found = _with_its_rule(found, params)
            with (
                tempfile.TemporaryDirectory(prefix="cvqa-") as scratch,
                zipfile.ZipFile(path) as packed,
            ):
                packed.extractall(scratch, set(packed.namelist()) - {"label"})
                found.store(Path(scratch))
    # Also those of tasks that were just removed, so that putting one back trains nothing.
    for record in sorted(layout.EXPERTS.glob("[!.]*/expert.json")):
        task, path = (folder := record.parent).name, provenance_file(record.parent)
        is_ours = task in params.stream.tasks or f"expert@{task}" in read_lock()
        if not is_ours or task in params.stream.retired or path.exists():
            continue
        if found := stashed.get(layout.expert_digest(folder)) or _infer(task, params):
            found.write(path)


def adopt_mixture(params: Params) -> None:
    """CoGR-MoE's becomes its task's expert, if it learned today's questions on today's backbone."""
    locked, folder = read_lock().get("mixture"), layout.EXPERTS / CHOICE_TASK
    if not locked or folder.exists():
        return
    then = DEFAULTS["backbone"] | (locked.params.get("backbone") or {})
    if BackboneParams.model_validate(then | {"max_answer_tokens": "auto"}) != params.backbone:
        return
    kept = _OLD_MIXTURE, _OLD_QUESTIONS, layout.TRAINING_CUES
    if not all(path.exists() for path in kept):
        ask_dvc("fetch", "questions", "cues", "mixture")
    mixture, questions, cues = (_as_locked(path, locked) for path in kept)
    if not (mixture and questions and cues):
        return
    with tempfile.TemporaryDirectory(prefix="cvqa-") as scratch, suppress(CvqaError):
        write_stream(params, stream := Path(scratch))
        if not read_table(questions).equals(read_table(stream / layout.CHOICE_QUESTIONS.name)):
            return
        rows = layout.task_file(CHOICE_TASK, stream)
        found = wanted_expert(Project(params), CHOICE_TASK, rows, None)
        found.settings["cues"] = content_digest(read_table(cues))
        found.settings["expert.settings"] = read_tensors(mixture, "numpy")[1]["params"]
        with atomic(folder) as made:
            copy(mixture, made / layout.MIXTURE)
            vocabulary = Vocabulary([], read_rule(rows)).to_record()
            write_record(made / "expert.json", {"task": CHOICE_TASK, **vocabulary})
            found = found.model_copy(update={"files": layout.expert_digest(made)})
            found.write(made / layout.PROVENANCE)


def _infer(task: str, params: Params) -> Provenance | None:
    """From dvc.lock. What cannot be found out is taken to be as it is now, so that it is kept."""
    folder, locked = layout.EXPERTS / task, read_lock().get(f"expert@{task}")
    names = [path.name for path in layout.expert_files(folder)]
    if locked and dvc_digest(folder, names) != locked.hashes.get(folder):
        return None
    with reading(path := folder / "expert.json", KeyError):
        if read_json(path)["format_version"] != 1:
            return None
        weights = Source(**read_record(path)["base"]).weights
    then = params.for_task(task)
    if locked and "expert" in locked.params:
        blocks = {
            name: DEFAULTS[name] | (locked.params[name] or {}) for name in ("backbone", "expert")
        }
        features = _as_locked(layout.features_file(task), locked)
        proposals = len(read_table(features, ["proposals"])["proposals"][0]) if features else 0
        changes = {
            "backbone": BackboneParams(**blocks["backbone"]),
            "expert": ExpertParams(**upgrade_expert(blocks["expert"])),
            "features": FeatureParams(proposals=proposals or params.features.proposals),
        }
        then = params.model_copy(update=changes)
    rows = _rows(task, locked)
    found = Provenance(
        task=task,
        rows=rows and rows_digest(rows),
        settings=expert_settings(then, weights, _answer_list(task, locked, then)),
        versions=dict.fromkeys(kinds.EXPERTS.versions, 1),
        files=layout.expert_digest(folder),
    )
    return _with_its_rule(found, params)


def _with_its_rule(found: Provenance, params: Params) -> Provenance:
    """Format 1 had only `official`. The rule that `auto` chooses is no reason to lose an expert."""
    if found.settings.get(RULE):
        return found
    settings = {key: value for key, value in found.settings.items() if key != RULE}
    if rows := _rows(found.task, read_lock().get(f"expert@{found.task}")):
        usual = rule_for_rows(read_table(rows, ["answers", "split"])).name
        chosen = task_choice(params.stream.scoring, found.task)
        settings[RULE] = usual if chosen in ("auto", usual) else "official"
    return found.model_copy(update={"settings": settings})


def _rows(task: str, locked: LockedStage | None) -> Path | None:
    """A task that was retired has only some of its rows, which prove nothing."""
    path = _as_locked(layout.task_file(task), locked) if locked else layout.task_file(task)
    return path if path and path.exists() and "retired" not in read_notes(path) else None


def _answer_list(task: str, locked: LockedStage | None, params: Params) -> str | None:
    if not (files := params.expert.files):
        return None
    if not files[0].is_file():
        return _CHANGED
    names = map(layout.inputs_file, ("expert", f"experts/{task}"))
    records = [found for name in names if locked and (found := _as_locked(name, locked))]
    same = all(read_record(record)["files"] == files_digest(files) for record in records)
    return file_digest(files[0]) if same else _CHANGED


def _as_locked(path: Path, locked: LockedStage) -> Path | None:
    """A stage's dependency as it was then: in the workspace, in DVC's cache or on its remote."""
    if not (md5 := locked.hashes.get(path)):
        return None
    if path.is_file() and file_md5(path) == md5:
        return path
    cached = Path(ask_dvc("cache", "dir") or ".dvc/cache", "files", "md5", md5[:2], md5[2:])
    if not cached.is_file() and path.is_relative_to(layout.STREAM):
        ask_dvc("fetch", "stream")
    return cached if cached.is_file() else None
