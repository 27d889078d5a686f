"""Train and calibrate the mixture of experts."""

from cvqa.choice.examples import Words
from cvqa.choice.params import MixtureParams
from cvqa.choice.training import Trainer
from cvqa.pipeline.jobs.work import open_workbench
from cvqa.pipeline.project.sections import read_section
from cvqa.storage import layout
from cvqa.storage.parquet import read_notes, read_table


def main() -> None:
    words = Words(open_workbench(read_notes(layout.CHOICE_FEATURES)["revision"]).backbone)
    tables = map(
        read_table, (layout.CHOICE_QUESTIONS, layout.CHOICE_FEATURES, layout.TRAINING_CUES)
    )
    rows, features, cues = tables
    trained = Trainer(rows, features, cues, words).fit(read_section("mixture", MixtureParams))
    trained.save(layout.MIXTURE)
