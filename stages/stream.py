"""Read the data, and write one file for each task."""

from cvqa.pipeline.params import read_params
from cvqa.pipeline.stream import write_stream
from cvqa.storage import layout


def main() -> None:
    write_stream(read_params(), layout.STREAM)
