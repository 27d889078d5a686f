"""Check every parameter, and fingerprint each stage's code and source files."""

from cvqa.files import write_record
from cvqa.project import layout
from cvqa.project.inputs import stage_inputs
from cvqa.project.params import read_params


def main() -> None:
    params = read_params()
    for stage, inputs in stage_inputs(params).items():
        write_record(layout.INPUTS / f"{stage}.json", inputs)
    # `compare` depends on this file's folder, which DVC wants to exist even with no baselines.
    write_record(layout.BASELINE_LIST, {"methods": params.baselines.methods})
