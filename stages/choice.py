"""For CoGR-MoE: its metrics by set and category, and the studies in `choice_studies.run`."""

from cvqa.choice.answering import predictions_table, score_options
from cvqa.choice.examples import EmbeddedQuestions, WordEmbedder, in_split
from cvqa.choice.expert import features_table
from cvqa.choice.mixture import TrainedMixture
from cvqa.choice.studies.plans import ChoiceResults, plan_studies
from cvqa.choice.studies.runs import MixtureRuns
from cvqa.choice.studies.suite import run_studies
from cvqa.choice.summary import summarize
from cvqa.pipeline.checks import warn_of_changed_labels
from cvqa.pipeline.project import Project
from cvqa.storage import layout
from cvqa.storage.files import write_json
from cvqa.storage.parquet import read_notes, read_table, write_table


def main(task: str) -> None:
    params, cache = (project := Project()).params, project.cache()
    rows, words = read_table(layout.CHOICE_QUESTIONS), WordEmbedder(cache.backbone)
    features = features_table(rows, project.task(task), cache.backbone)
    tested = in_split("test", rows, features)
    trained = TrainedMixture.load(layout.EXPERTS / task / layout.MIXTURE)
    scored = score_options(trained.mixture, EmbeddedQuestions.of(*tested, words))
    predictions = predictions_table(*tested, scored, trained.temperature)
    write_table(layout.CHOICE_PREDICTIONS, predictions)
    cues = read_notes(layout.TRAINING_CUES)
    metrics = summarize(predictions) | {
        "best_epoch": trained.history["best_epoch"],
        "cues": {"author": cues["author"], **cues["counts"]},
    }
    write_json(layout.CHOICE_METRICS, metrics)
    warn_of_changed_labels(metrics, "sets", layout.CHOICE_METRICS)
    results = ChoiceResults()
    if plans := plan_studies(params.choice_studies, params.mixture, params.cues):
        runs = MixtureRuns(params.mixture, cache, features, project.identity())
        results = run_studies(plans, runs, params.choice_studies.seeds)
    results.write(layout.CHOICE_STUDIES)
