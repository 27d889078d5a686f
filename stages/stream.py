"""Read the data, and write one file for each task."""

from cvqa.data.params import StreamParams
from cvqa.data.stream import build_stream
from cvqa.project import layout
from cvqa.project.sections import read_section


def main() -> None:
    build_stream(read_section("stream", StreamParams), layout.STREAM)
