"""What can no longer change once a task is retired, since its rows would be needed again."""

from typing import Any

from cvqa.core.errors import CvqaError
from cvqa.pipeline.project.params import Params
from cvqa.storage.archive import Archive

_ABSENT = object()
_FIXED: dict[str, Any] = {
    "stream": {"resplit", "val_share", "test_share"},
    "backbone": {"adapted_layers", "resolution", "lanczos_size", "max_tokens"},
    "features": {"proposals", "question_pooling"},
    "expert": {"head", "use_proposals", "reserved_share"},
    "tables": {"train_rows"},
    "router": True,
    "aggregate": {"scaling"},
}


def fixed_settings(params: Params) -> dict[str, Any]:
    """The pretrained weights are fixed too, which the `features` stage checks by revision."""
    blocks = params.model_dump(include=_FIXED)
    return {f"{block}.{key}": value for block, own in blocks.items() for key, value in own.items()}


def check_retired(params: Params) -> None:
    tasks = params.stream.tasks
    for task in params.stream.retired:
        archive = Archive(task)
        record = archive.record
        if tasks[: len(record["seen"])] != record["seen"]:
            raise CvqaError(
                f"{task} is retired, so stream.tasks must begin with {', '.join(record['seen'])}."
            )
        if unknown := [key for key in record["settings"] if _value(params, key) is _ABSENT]:
            raise CvqaError(
                f"{task} was retired with the setting {unknown[0]}, which this cvqa does not have. "
                "Upgrade cvqa, or use the release that retired it."
            )
        # A setting that is newer than the archive was then as its default is.
        for key, value in (fixed_settings(Params()) | record["settings"]).items():
            if _value(params, key) != value:
                raise CvqaError(f"{key} must stay {value!r}: {task} was retired with that.")


def _value(params: Params, key: str) -> object:
    block, _, name = key.partition(".")
    return params.model_dump(include={block}).get(block, {}).get(name, _ABSENT)
