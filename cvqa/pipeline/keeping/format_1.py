"""The provenance of an expert of format 1, which recorded none, worked out from dvc.lock."""

from pathlib import Path

from cvqa.backbones.sources import Source
from cvqa.core.hashing import file_digest
from cvqa.core.section import validate
from cvqa.pipeline.keeping.provenance import Provenance, expert_settings, rows_digest
from cvqa.pipeline.project.inputs import files_digest
from cvqa.pipeline.project.lock import LockedStage
from cvqa.pipeline.project.params import Params
from cvqa.storage import kinds, layout
from cvqa.storage.files import read_record, reading
from cvqa.storage.parquet import read_notes, read_table

_CHANGED = "changed since"


def infer_provenance(
    task: str, folder: Path, locked: LockedStage | None, params: Params
) -> Provenance:
    """What cannot be found out is taken to be as it is now, so that the expert is kept."""
    with reading(path := folder / "expert.json", KeyError):
        weights = Source(**read_record(path)["base"]).weights
    if locked:
        blocks = {name: locked.params.get(name) for name in ("backbone", "expert")}
        params = validate(Params, blocks | {"features": _features(task, locked, params)})
    return Provenance(
        task=task,
        rows=_rows(task, locked),
        settings=expert_settings(params, weights, _answer_list(task, locked, params), None),
        versions=dict.fromkeys(kinds.EXPERTS.versions, 1),
        files=layout.expert_digest(folder),
    )


def _rows(task: str, locked: LockedStage | None) -> str | None:
    """A task that was retired has only some of its rows, which prove nothing."""
    path = locked.find(layout.task_file(task), "stream") if locked else layout.task_file(task)
    known = path and path.exists() and "retired" not in read_notes(path)
    return rows_digest(path) if path and known else None


def _features(task: str, locked: LockedStage, params: Params) -> dict[str, int]:
    """The stage of an expert depends on the number of proposals only through its features."""
    path = locked.find(layout.features_file(task))
    count = len(read_table(path, ["proposals"])["proposals"][0]) if path else 0
    return {"proposals": count or params.features.proposals}


def _answer_list(task: str, locked: LockedStage | None, params: Params) -> str | None:
    if not (files := params.expert.files):
        return None
    if not files[0].is_file():
        return _CHANGED
    names: list[Path] = [layout.INPUTS / "expert.json", layout.expert_inputs(task)]
    records = [found for name in names if locked and (found := locked.find(name))]
    same = all(read_record(record)["files"] == files_digest(files) for record in records)
    return file_digest(files[0]) if same else _CHANGED
