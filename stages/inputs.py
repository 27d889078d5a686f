"""Check every parameter, and fingerprint each stage's code and source files."""

from pathlib import Path
from typing import Any

from cvqa.baselines.planning import plan_baseline
from cvqa.core.errors import CvqaError
from cvqa.pipeline.project.inputs import stage_inputs
from cvqa.pipeline.project.params import Params, read_params
from cvqa.pipeline.project.pipelines import DVC_FILE, pipeline_of
from cvqa.pipeline.retirement.settings import check_retired
from cvqa.storage import layout
from cvqa.storage.files import sweep_partial, write_record


def main() -> None:
    params = read_params()
    if (held := pipeline_of(DVC_FILE)) != params.pipeline:
        raise CvqaError(
            f"pipeline is {params.pipeline}, but {DVC_FILE} holds the {held} stages. "
            "Run `cvqa upgrade`."
        )
    check_retired(params)
    for folder in (Path("data"), layout.REPORTS):
        sweep_partial(folder)
    inputs = stage_inputs(params)
    if baseline := inputs.pop("baseline", None):
        plan_baselines(params, baseline | {"tasks": params.stream.tasks})
    for stage, own in inputs.items():
        write_record(layout.INPUTS / f"{stage}.json", own)


def plan_baselines(params: Params, shared: dict[str, Any]) -> None:
    for name in params.baselines.methods:
        plan = plan_baseline(name, params.baselines, params.backbone, params.expert, params.router)
        write_record(layout.baseline_inputs(name), shared | {"plan": plan})
    # `compare` depends on this file's folder, which DVC wants to exist even with no baselines.
    write_record(layout.BASELINE_LIST, {"methods": params.baselines.methods})
