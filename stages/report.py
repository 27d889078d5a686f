"""Write the report: one page, its figures and tables as files, and a short form in Markdown."""

from pathlib import Path

from cvqa.pipeline.project.params import read_params
from cvqa.report.build import write_report


def main() -> None:
    write_report(Path(), read_params().reported)
