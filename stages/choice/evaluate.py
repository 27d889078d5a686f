"""Answer the test questions, with no cue, and write the metrics."""

from cvqa.choice.answering import predictions_table, score_options
from cvqa.choice.examples import EmbeddedQuestions, Words, in_split
from cvqa.choice.mixture import Trained
from cvqa.choice.summary import summarize
from cvqa.pipeline.jobs.options import open_choice_workbench
from cvqa.pipeline.project.label_changes import warn_of_changed_labels
from cvqa.storage import layout
from cvqa.storage.files import write_json
from cvqa.storage.parquet import read_notes, read_table, write_table


def main() -> None:
    words = Words(open_choice_workbench().backbone)
    rows, features = in_split(
        "test", read_table(layout.CHOICE_QUESTIONS), read_table(layout.CHOICE_FEATURES)
    )
    trained = Trained.load(layout.MIXTURE)
    scored = score_options(trained.mixture, EmbeddedQuestions.of(rows, features, words))
    predictions = predictions_table(rows, features, scored, trained.temperature)
    write_table(layout.CHOICE_PREDICTIONS, predictions)
    cues = read_notes(layout.TRAINING_CUES)
    training = {
        "best_epoch": trained.history["best_epoch"],
        "cues": {"author": cues["author"], **cues["counts"]},
    }
    metrics = summarize(predictions) | training
    write_json(layout.CHOICE_METRICS, metrics)
    warn_of_changed_labels(metrics, "sets", layout.CHOICE_METRICS)
