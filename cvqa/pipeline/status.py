"""`cvqa status` and `cvqa retrain`, in the project that is the working directory."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.pipeline.dvc_file import is_frozen
from cvqa.pipeline.experts import Decision, decide, recover_experts
from cvqa.pipeline.inputs import check_old_commit
from cvqa.pipeline.params import read_params
from cvqa.pipeline.params_file import editing, update_params
from cvqa.pipeline.project import Project
from cvqa.pipeline.retirement.retired import check_retired
from cvqa.pipeline.retirement.spares import restore_archives
from cvqa.pipeline.sections import PARAMS_FILE
from cvqa.pipeline.stream import write_stream
from cvqa.storage import layout


def next_run() -> list[Decision]:
    """What `dvc repro` would do about each expert. It reads the data as the run would."""
    params = (project := Project()).params
    restore_archives(params.stream.retired)
    check_retired(params)
    check_old_commit(params)
    recover_experts(params.stream.live_tasks)
    with tempfile.TemporaryDirectory(prefix="cvqa-") as scratch:
        stream = layout.STREAM
        if not is_frozen("stream"):
            write_stream(params, stream := Path(scratch))
        return [decide(project, task, stream) for task in params.stream.tasks]


@editing()
def request_retraining(tasks: list[str] | None) -> list[str]:
    """Note the request in params.yaml, where DVC and Git see it. None asks for every live task."""
    params = read_params()
    tasks = params.stream.live_tasks if tasks is None else list(dict.fromkeys(tasks))
    for task in tasks:
        if task not in params.stream.tasks:
            known = ", ".join(params.stream.tasks)
            raise CvqaError(f"there is no task {task!r}. stream.tasks lists: {known}.")
        if task in params.stream.retired:
            raise CvqaError(f"{task} is retired, so the rows that it learned from are gone.")
    if not tasks:
        raise CvqaError("every task is retired, so none can be trained again.")
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    update_params(PARAMS_FILE, {"retrain": dict.fromkeys(tasks, now)})
    return tasks
