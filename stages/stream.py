"""Read the data, and write one file for each task."""

from cvqa.data.params import StreamParams
from cvqa.pipeline.project.sections import read_section
from cvqa.pipeline.retirement.stream import build_with_retired
from cvqa.storage import layout


def main() -> None:
    build_with_retired(read_section("stream", StreamParams), layout.STREAM)
