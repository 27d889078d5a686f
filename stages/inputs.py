"""Check every parameter, pin the weights, and write what each stage depends on."""

from contextlib import suppress
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.migrations.records import provenance_file
from cvqa.pipeline.checks import check_backbones
from cvqa.pipeline.experts import present_expert, recover_experts, shelve_expert
from cvqa.pipeline.inputs import check_old_commit, stage_inputs
from cvqa.pipeline.params import Params
from cvqa.pipeline.project import Project
from cvqa.pipeline.retirement.retired import check_retired
from cvqa.pipeline.retirement.spares import restore_archives
from cvqa.pipeline.tools import read_lock
from cvqa.pipeline.user_files import save_user_files
from cvqa.storage import layout
from cvqa.storage.files import read_json, remove, sweep_partial, write_record


def main() -> None:
    params = (project := Project()).params
    restore_archives(params.stream.retired)
    check_retired(params)
    check_backbones(params)
    for folder in (Path("data"), layout.REPORTS):
        sweep_partial(folder)
    save_user_files()
    inputs = stage_inputs(project)
    check_old_commit(params)
    project.save_pins()
    recover_experts(params.stream.live_tasks)
    for task in params.stream.live_tasks:
        present_expert(task)  # A damaged one stops the run now, and not after the features.
    clear_removed(params)
    for name, own in inputs.items():
        write_record(layout.inputs_file(name), own)
    # `compare` depends on this file's folder, which DVC wants to exist even with no baselines.
    write_record(layout.BASELINE_LIST, {"methods": params.baselines.methods})


def clear_removed(params: Params) -> None:
    """DVC leaves the outputs of a stage that is gone, in folders on which other stages depend.

    A copy that the user keeps there under another name stays.
    """
    for path in layout.EXPERTS.glob("[!.]*/expert.json"):
        if (task := path.parent.name) not in params.stream.tasks and _names(path, "task", task):
            shelve_expert(task)
            remove(path.parent)
            remove(provenance_file(path.parent))
    for path in layout.BASELINES.glob("*/run.json"):
        if (name := path.parent.name) not in params.baselines.methods and (
            f"baseline@{name}" in read_lock() or _names(path, "method", name)
        ):
            remove(path.parent)


def _names(record: Path, key: str, name: str) -> bool:
    with suppress(CvqaError):
        return read_json(record).get(key) == name
    return False
