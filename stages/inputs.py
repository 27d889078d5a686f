"""Check every parameter, and fingerprint each stage's code and source files."""

from cvqa.files import write_record
from cvqa.project import layout
from cvqa.project.inputs import stage_inputs
from cvqa.project.params import read_params


def main() -> None:
    for stage, inputs in stage_inputs(read_params()).items():
        write_record(layout.INPUTS / f"{stage}.json", inputs)
