"""`cvqa add`, in the project that is the working directory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cvqa.core.errors import CvqaError
from cvqa.data.additions import read_sheets
from cvqa.data.params import Addition, StreamParams
from cvqa.data.parsing.records import Log, quote
from cvqa.data.survey import survey
from cvqa.data.tasks.labels import task_id
from cvqa.pipeline.project.create import seen_from
from cvqa.pipeline.project.params import read_params
from cvqa.pipeline.project.params_file import update_params, updated_params
from cvqa.pipeline.project.sections import PARAMS_FILE


@dataclass(frozen=True)
class Added:
    tasks: dict[str, dict[str, Any]]
    """Those that gained rows, as `cvqa check` describes them."""
    grown: list[str]
    """Those among them that the stream had already."""
    notes: list[str]


def add_data(
    data: Path,
    images: Sequence[Path],
    names: Mapping[str, str],
    columns: Mapping[str, str],
    encoding: str | None,
) -> Added:
    """`names` gives tasks of the data other names. If anything is wrong, nothing changes."""
    if (params := read_params()).pipeline != "continual":
        raise CvqaError(
            "a multiple-choice project has no tasks. List the data in choice_data.sets."
        )
    stream, log = params.stream, Log()
    entry: dict[str, Any] = {
        "data": seen_from(Path(), str(data), {}),
        "images": seen_from(Path(), list(map(str, images)), {}),
        "columns": dict(columns),
        "encoding": encoding,
    }
    entry = {key: value for key, value in entry.items() if value}
    if any(entry["data"] == earlier.data for earlier in stream.added):
        raise CvqaError(f"{data} is in stream.added already, and `dvc repro` picks up edits to it.")
    found = _tasks_in(stream.reading(Addition(**entry, tasks={"": ""})), log)
    entry["tasks"] = _named(found, names, stream)
    wanted = list(dict.fromkeys(entry["tasks"].values()))
    earlier = [addition.model_dump(exclude_defaults=True) for addition in stream.added]
    tasks = list(dict.fromkeys([*stream.tasks, *wanted]))
    overlay = {"stream": {"added": [*earlier, entry], "tasks": tasks}}
    # The whole stream, since an image must not be in another split than it is in an older task.
    after = updated_params(PARAMS_FILE, overlay).stream
    result = survey(after, after.live_tasks, open_images=True)
    if result["obstacles"]:
        raise CvqaError("\n".join(["nothing was added.", *result["obstacles"]]))
    update_params(PARAMS_FILE, overlay)
    details = {task: result["task_details"][task] for task in wanted}
    grown = [task for task in wanted if task in stream.tasks]
    return Added(details, grown, [*log.warnings, *log.left_out_lines()])


def _tasks_in(reading: StreamParams, log: Log) -> list[str]:
    try:
        with TemporaryDirectory(prefix="cvqa-") as scratch:
            _, tasks = read_sheets(reading, log, Path(scratch))
    except CvqaError as error:
        message = str(error).replace("stream.columns.", "--column ")
        raise CvqaError(message.replace("stream.encoding", "--encoding")) from None
    if not tasks:
        why = log.bad_rows_message() if log.problems else "Fill in its answer column first."
        raise CvqaError(f"{reading.data} has no answered question. {why}")
    return list(tasks)


def _named(found: list[str], names: Mapping[str, str], stream: StreamParams) -> dict[str, str]:
    """An empty name leaves a task out."""
    given = {task_id(old): new.strip() and task_id(new) for old, new in names.items()}
    if unknown := given.keys() - set(found):
        raise CvqaError(f"the data has no task {quote(min(unknown))}. It has: {', '.join(found)}.")
    if not (tasks := {old: new for old in found if (new := given.get(old, old))}):
        raise CvqaError("--name leaves out every task of the data.")
    for old, new in tasks.items():
        if new in (*stream.retired, *stream.own_tasks):
            state = "is retired" if new in stream.retired else "comes from stream.data"
            raise CvqaError(
                f"the task {new} {state}, so rows cannot be added to it here. Make them a task of "
                f"their own with --name {old}=NAME, or leave them out with --name {old}=."
            )
    return tasks
