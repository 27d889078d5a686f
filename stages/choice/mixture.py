"""Train and calibrate the mixture of experts."""

from cvqa.choice.examples import Words
from cvqa.choice.params import MixtureParams
from cvqa.choice.training import Trainer
from cvqa.pipeline.jobs.options import open_choice_workbench
from cvqa.pipeline.project.sections import read_section
from cvqa.storage import layout
from cvqa.storage.parquet import read_table


def main() -> None:
    words = Words(open_choice_workbench().backbone)
    rows, features = read_table(layout.CHOICE_QUESTIONS), read_table(layout.CHOICE_FEATURES)
    trainer = Trainer(rows, features, read_table(layout.TRAINING_CUES), words)
    trainer.fit(read_section("mixture", MixtureParams)).save(layout.MIXTURE)
