"""Check every parameter, and fingerprint each stage's code and source files."""

from cvqa.baselines.planning import plan_baseline
from cvqa.files import write_record
from cvqa.project import layout
from cvqa.project.inputs import stage_inputs
from cvqa.project.params import read_params


def main() -> None:
    params = read_params()
    inputs = stage_inputs(params)
    shared = inputs.pop("baseline") | {"tasks": params.stream.tasks}
    for stage, own in inputs.items():
        write_record(layout.INPUTS / f"{stage}.json", own)
    for name in params.baselines.methods:
        plan = plan_baseline(name, params.baselines, params.backbone, params.expert, params.router)
        write_record(layout.baseline_inputs(name), shared | {"plan": plan})
    # `compare` depends on this file's folder, which DVC wants to exist even with no baselines.
    write_record(layout.BASELINE_LIST, {"methods": params.baselines.methods})
