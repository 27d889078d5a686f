"""Run the frozen backbone over each question and its options."""

from cvqa.pipeline.jobs.options import OptionWork, option_features
from cvqa.pipeline.project.params import read_params
from cvqa.pipeline.project.pins import Pins
from cvqa.pipeline.project.readability import refuse_choices
from cvqa.storage import layout
from cvqa.storage.parquet import write_table


def main() -> None:
    pins = Pins()
    revision = pins.backbone().revision
    pins.save()
    refuse_choices(read_params())
    write_table(layout.CHOICE_FEATURES, option_features(OptionWork(revision)), revision=revision)
