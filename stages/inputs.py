"""Check every parameter, put the experts in safety, and write what each stage depends on."""

from pathlib import Path
from typing import Any

from cvqa.baselines.planning import plan_baseline
from cvqa.core.errors import CvqaError
from cvqa.pipeline.keeping.stash import present_experts, standing_request, stash_experts
from cvqa.pipeline.project.inputs import files_digest, stage_inputs
from cvqa.pipeline.project.own_data import check_old_commit
from cvqa.pipeline.project.params import Params, read_params
from cvqa.pipeline.project.pins import Pins
from cvqa.pipeline.project.pipelines import DVC_FILE, pipeline_of
from cvqa.pipeline.project.suitability import check_backbone
from cvqa.pipeline.retirement.settings import check_retired
from cvqa.storage import layout
from cvqa.storage.files import remove, sweep_partial, write_record


def main() -> None:
    params = read_params()
    if (held := pipeline_of(DVC_FILE)) != params.pipeline:
        raise CvqaError(
            f"pipeline is {params.pipeline}, but {DVC_FILE} holds the {held} stages. "
            "Run `cvqa upgrade`."
        )
    check_retired(params)
    check_backbone(params)
    for folder in (Path("data"), layout.REPORTS):
        sweep_partial(folder)
    inputs = stage_inputs(params)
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
    """DVC leaves the outputs of a stage that is gone, in folders on which other stages depend."""
    for task in set(present_experts()) - set(params.stream.tasks):
        remove(layout.EXPERTS / task)
    for path in layout.ROUTERS.glob("*.safetensors"):
        if path.stem not in params.stream.tasks:
            remove(path)
    for path in layout.BASELINES.glob("*/run.json"):
        if path.parent.name not in params.baselines.methods:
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
