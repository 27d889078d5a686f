"""Run the frozen backbone over each question and its options."""

from cvqa.backbones.params import BackboneParams
from cvqa.backbones.sources import pin
from cvqa.choice.features import describe_questions
from cvqa.parquet import read_table, write_table
from cvqa.project import choice_layout
from cvqa.project.sections import read_section
from cvqa.project.workbench import Workbench


def main() -> None:
    backbone = read_section("backbone", BackboneParams)
    bench = Workbench(pin(backbone.name, backbone.revision).revision, images=choice_layout.DATA)
    table = describe_questions(bench, read_table(choice_layout.QUESTIONS))
    write_table(choice_layout.FEATURES, table, revision=bench.source.revision)
