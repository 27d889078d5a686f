"""Train and calibrate the mixture of experts."""

from cvqa.choice.params import MixtureParams
from cvqa.choice.training import Trainer
from cvqa.choice.words import Words
from cvqa.parquet import read_notes, read_table
from cvqa.project import choice_layout as layout
from cvqa.project.sections import read_section
from cvqa.project.workbench import Workbench


def main() -> None:
    words = Words(Workbench(read_notes(layout.FEATURES)["revision"]).backbone)
    tables = map(read_table, (layout.QUESTIONS, layout.FEATURES, layout.TRAINING_CUES))
    rows, features, cues = tables
    trained = Trainer(rows, features, cues, words).fit(read_section("mixture", MixtureParams))
    trained.save(layout.MIXTURE)
