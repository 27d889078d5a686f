"""Check every parameter, put the experts in safety, and write what each stage depends on."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from cvqa.baselines.planning import plan_baseline
from cvqa.core.errors import CvqaError
from cvqa.pipeline.keeping.stash import present_experts, standing_request, stash_experts
from cvqa.pipeline.keeping.user_files import save_user_files
from cvqa.pipeline.project.inputs import files_digest, stage_inputs
from cvqa.pipeline.project.lock import read_lock
from cvqa.pipeline.project.own_data import check_old_commit
from cvqa.pipeline.project.params import Params, read_params
from cvqa.pipeline.project.pins import Pins
from cvqa.pipeline.project.pipelines import DVC_FILE, pipeline_of
from cvqa.pipeline.project.suitability import check_backbone
from cvqa.pipeline.retirement.settings import check_retired
from cvqa.pipeline.retirement.spares import restore_archives
from cvqa.storage import layout
from cvqa.storage.files import read_json, remove, sweep_partial, write_record


def main() -> None:
    params = read_params()
    if (held := pipeline_of(DVC_FILE)) != params.pipeline:
        raise CvqaError(
            f"pipeline is {params.pipeline}, but {DVC_FILE} holds the {held} stages. "
            "Run `cvqa upgrade`."
        )
    restore_archives(params.stream.retired)
    check_retired(params)
    check_backbone(params)
    for folder in (Path("data"), layout.REPORTS):
        sweep_partial(folder)
    save_user_files()
    inputs = stage_inputs(params)
    if layout.CARD_NOTES.exists():
        model = "model" if params.pipeline == "continual" else "choice/model"
        inputs[model]["notes"] = files_digest([layout.CARD_NOTES])
    check_old_commit(params)
    if params.pipeline == "continual":
        inputs["features"] |= Pins().edited()
        stash_experts(params)
        clear_removed(params)
        plan_experts(params, inputs.pop("expert"))
        plan_baselines(params, inputs.pop("baseline") | {"tasks": params.stream.tasks})
    for stage, own in inputs.items():
        write_record(layout.INPUTS / f"{stage}.json", own)


def clear_removed(params: Params) -> None:
    """DVC leaves the outputs of a stage that is gone, in folders on which other stages depend.

    A copy that the user keeps there under another name stays.
    """
    locked = read_lock()

    def is_output(stage: str, name: str, record: Path, key: str) -> bool:
        with suppress(CvqaError):
            return f"{stage}@{name}" in locked or read_json(record).get(key) == name
        return False

    routed = (path.stem for path in layout.ROUTERS.glob("*.safetensors"))
    for task in {*present_experts(), *routed} - set(params.stream.tasks):
        if is_output("router", task, layout.EXPERTS / task / "expert.json", "task"):
            remove(layout.router_file(task))
            remove(layout.EXPERTS / task)
    for path in layout.BASELINES.glob("*/run.json"):
        name = path.parent.name
        if name not in params.baselines.methods and is_output("baseline", name, path, "method"):
            remove(path.parent)


def plan_experts(params: Params, shared: dict[str, Any]) -> None:
    def own(task: str) -> dict[str, Any]:
        if not (settings := params.expert_by_task.get(task)):
            return {}
        return {"settings": settings, "files": files_digest(params.for_task(task).expert.files)}

    requests = {task: standing_request(task, params) for task in params.stream.tasks}
    for task, request in requests.items():
        write_record(layout.expert_inputs(task), shared | {"retrain": request} | own(task))
    # In a dvc.yaml of format 1, every expert depends on this one file.
    asked = {task: request for task, request in sorted(requests.items()) if request}
    changed = {f"task {task}": own(task) for task in params.expert_by_task}
    write_record(layout.INPUTS / "expert.json", shared | {"retrain": asked} | changed)


def plan_baselines(params: Params, shared: dict[str, Any]) -> None:
    for name in params.baselines.methods:
        blocks = params.baselines, params.backbone, params.expert, params.router
        plan = plan_baseline(name, *blocks, params.tables.proposals)
        write_record(layout.baseline_inputs(name), shared | {"plan": plan})
    # `compare` depends on this file's folder, which DVC wants to exist even with no baselines.
    write_record(layout.BASELINE_LIST, {"methods": params.baselines.methods})
