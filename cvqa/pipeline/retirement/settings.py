"""What can no longer change once a task is retired, since its rows would be needed again."""

from typing import Any

import pyarrow.parquet as pq

from cvqa.core.errors import CvqaError
from cvqa.pipeline.project.params import Params
from cvqa.storage.archive import Archive

_FIXED: dict[str, Any] = {
    "stream": {"resplit", "val_share", "test_share"},
    "backbone": {
        *("adapted_layers", "resolution", "lanczos_size", "max_tokens"),
        *("tiles", "prompt", "adapted_tokens"),
    },
    "features": {"proposals", "question_pooling"},
    "expert": {"head", "use_proposals", "reserved_share"},
    "tables": {"train_rows"},
    "router": True,
    "aggregate": {"scaling"},
}


def fixed_settings(params: Params) -> dict[str, Any]:
    """The pretrained weights are fixed too, which the `features` stage checks by revision."""
    return _flat(params.model_dump(include=_FIXED))


def _flat(blocks: dict[str, Any]) -> dict[str, Any]:
    return {f"{block}.{key}": value for block, own in blocks.items() for key, value in own.items()}


def check_retired(params: Params) -> None:
    now, tasks = _flat(params.model_dump(exclude={"pipeline", "seed"})), params.stream.tasks
    seeing = any(params.for_task(task).expert.reads_pooled_images for task in tasks)
    for task in params.stream.retired:
        archive = Archive(task)
        record = archive.record
        if tasks[: len(record["seen"])] != record["seen"]:
            raise CvqaError(
                f"{task} is retired, so stream.tasks must begin with {', '.join(record['seen'])}."
            )
        if unknown := [key for key in record["settings"] if key not in now]:
            raise CvqaError(
                f"{task} was retired with the setting {unknown[0]}, which this cvqa does not have. "
                "Upgrade cvqa, or use the release that retired it."
            )
        if seeing and "pooled_image" not in pq.read_schema(archive.features).names:
            raise CvqaError(
                f"expert.head_sees_image must stay false: {task} was retired by a release that "
                "kept no pooled images, and every expert answers its rows."
            )
        if params.expert_by_task.get(task, {}) != (then := record.get("expert_by_task", {})):
            raise CvqaError(
                f"expert_by_task.{task} must stay {then}: a retired expert cannot be trained again."
            )
        # A setting that is newer than the archive was then as its default is.
        for key, value in (fixed_settings(Params()) | record["settings"]).items():
            if now[key] != value:
                raise CvqaError(f"{key} must stay {value!r}: {task} was retired with that.")
