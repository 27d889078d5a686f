"""Write the report: one page, its figures and tables as files, and a short form in Markdown."""

from pathlib import Path

from cvqa.backbones.params import BackboneParams
from cvqa.pipeline.project.sections import read_section
from cvqa.report.choice.build import write_choice_report
from cvqa.report.params import ReportParams


def main() -> None:
    backbone = read_section("backbone", BackboneParams).name
    write_choice_report(Path(), backbone, read_section("report", ReportParams))
