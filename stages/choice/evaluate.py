"""Answer the test questions, with no cue, and write the metrics."""

from cvqa.choice.answering import score_options
from cvqa.choice.examples import Questions, in_split
from cvqa.choice.mixture import Trained
from cvqa.choice.predictions import predictions_table
from cvqa.choice.summary import summarize
from cvqa.choice.words import Words
from cvqa.files import write_json
from cvqa.parquet import read_notes, read_table, write_table
from cvqa.project import choice_layout as layout
from cvqa.project.workbench import Workbench


def main() -> None:
    words = Words(Workbench(read_notes(layout.FEATURES)["revision"]).backbone)
    rows, features = in_split("test", read_table(layout.QUESTIONS), read_table(layout.FEATURES))
    trained = Trained.load(layout.MIXTURE)
    scored = score_options(trained.mixture, Questions.of(rows, features, words))
    predictions = predictions_table(rows, features, scored, trained.temperature)
    write_table(layout.PREDICTIONS, predictions)
    cues = read_notes(layout.TRAINING_CUES)
    training = {
        "best_epoch": trained.history["best_epoch"],
        "cues": {"author": cues["author"], **cues["counts"]},
    }
    write_json(layout.METRICS, summarize(predictions) | training)
