"""Read the data, and write one file for each task."""

from cvqa.data.params import StreamParams
from cvqa.project import layout
from cvqa.project.sections import read_section
from cvqa.retirement.stream import build_with_retired


def main() -> None:
    build_with_retired(read_section("stream", StreamParams), layout.STREAM)
