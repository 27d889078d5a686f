"""The preset cogr, on the smoke project."""

import json
import shutil
from collections import Counter
from contextlib import chdir
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from cvqa.backbones.params import BackboneParams
from cvqa.backbones.registry import load_backbone
from cvqa.backbones.sources import pin
from cvqa.choice.examples import WordEmbedder
from cvqa.choice.expert import features_table
from cvqa.choice.questions import task_row
from cvqa.choice.studies.plans import FULL, PLAIN, ChoiceResults
from cvqa.core.errors import CvqaError
from cvqa.data.rows import TASK_SCHEMA, task_notes
from cvqa.metrics.rules import EXACT
from cvqa.pipeline.dvc_file import run_pipeline
from cvqa.pipeline.params_file import update_params
from cvqa.pipeline.presets import resolve
from cvqa.pipeline.project import Project
from cvqa.pipeline.workers import Workers
from cvqa.report.cogr import judge
from cvqa.report.table import Number
from cvqa.storage import layout
from cvqa.storage.parquet import column_matrix, read_notes, read_table, write_table

pytestmark = pytest.mark.xdist_group("choice")

FEATURES, MIXTURE = layout.features_file("choice"), layout.EXPERTS / "choice" / layout.MIXTURE


@pytest.fixture
def project(choice_project, tmp_path):
    return shutil.copytree(choice_project, tmp_path / "project")


def change(project, *settings):
    update_params(project / "params.yaml", resolve([], list(settings)))


def likelihoods(root):
    """Of each question's options, by its id."""
    with chdir(root):
        rows, project = read_table(layout.CHOICE_QUESTIONS), Project()
        table = features_table(rows, project.task("choice"), project.cache().backbone)
    return table.to_pandas().set_index("id")["likelihoods"]


def rewrite(project, edit):
    """Edit each question, as if the data had said so."""
    rows = read_table(project / layout.CHOICE_QUESTIONS)
    edited = list(map(edit, rows.to_pylist()))
    write_table(project / layout.CHOICE_QUESTIONS, pa.Table.from_pylist(edited, rows.schema))
    path = project / layout.task_file("choice")
    as_task = pa.Table.from_pylist(list(map(task_row, edited)), TASK_SCHEMA)
    write_table(path, as_task, **task_notes(EXACT, uses_options=True))


def test_the_metrics_follow_from_the_predictions(choice_project):
    metrics = json.loads((choice_project / layout.CHOICE_METRICS).read_text())
    rows = pd.read_parquet(choice_project / layout.CHOICE_PREDICTIONS)
    right = rows["probabilities"].map(lambda p: p.argmax()) == rows["answer"]
    assert metrics["accuracy"] == pytest.approx(100 * right.mean(), abs=1e-3)
    known = likelihoods(choice_project)
    untrained = known[rows["id"]].map(lambda p: p.argmax()).to_numpy() == rows["answer"]
    assert metrics["untrained_accuracy"] == pytest.approx(100 * untrained.mean(), abs=1e-3)
    categories = metrics["sets"]["scenes"]["categories"]
    expected = (100 * right.groupby(rows["category"]).mean()).to_dict()
    assert {key: found["accuracy"] for key, found in categories.items()} == pytest.approx(
        expected, abs=1e-3
    )
    assert metrics["best_epoch"] > 0
    page = (choice_project / "reports/index.html").read_text()
    assert "are derived" in page
    assert "plain templates" in page


def test_the_figures_that_every_project_has_agree_with_those_of_the_mixture(choice_project):
    own, usual = (
        json.loads((choice_project / path).read_text())
        for path in (layout.CHOICE_METRICS, layout.METRICS)
    )
    assert usual["micro_accuracy"] == pytest.approx(own["accuracy"], abs=1e-3)
    assert usual["ece"] == pytest.approx(own["ece"], abs=2e-3)
    assert usual["tasks"]["choice"]["questions"] == own["questions"]


def test_the_card_has_the_figures_of_each_set_and_the_reports_caveats(choice_project):
    found = json.loads((choice_project / layout.CHOICE_METRICS).read_text())["sets"]["scenes"]
    card = (choice_project / layout.MODEL / "README.md").read_text()
    row = "| scenes | {questions} | {accuracy:.1f} | {untrained_accuracy:.1f} |".format(**found)
    expected = row, "Options in scenes are derived", "plain templates", "validation questions chose"
    assert [text for text in expected if text not in card] == []
    assert "fitted on no question" not in card


def test_an_option_that_is_cut_counts_as_truncated(project):
    first = read_table(project / layout.CHOICE_PREDICTIONS)["id"][0].as_py()
    longer = {"options": ["yes", "no " * 600], "answer": 0}
    rewrite(project, lambda row: row | longer if row["id"] == first else row)
    run_pipeline(project, "features", "features")
    run_pipeline(project, "choice", "choice")
    assert json.loads((project / layout.CHOICE_METRICS).read_text())["truncated"] == 1


def test_features_are_jobs_that_any_worker_can_do_and_that_are_done_once(
    project, monkeypatch, tmp_path, capsys
):
    done = Counter()

    def on_fresh_workers(self, function, jobs, label, unit):
        done[label] += len(jobs)
        return [function(Project(), *job) for job in jobs]

    monkeypatch.setenv("CVQA_CACHE", str(tmp_path / "store"))
    monkeypatch.setattr(Workers, "map", on_fresh_workers)
    before = read_table(project / FEATURES)
    for _ in range(2):
        (project / FEATURES).unlink()
        run_pipeline(project, "features", "features")
    assert read_table(project / FEATURES).equals(before)
    assert (done["Images"], done["Questions"]) == (1, 2)  # 320 rows, in shards of 256.
    assert capsys.readouterr().out.count("Estimate:") == 1


def test_features_that_the_disk_cannot_hold_are_refused(project, monkeypatch, tmp_path):
    monkeypatch.setenv("CVQA_CACHE", str(tmp_path / "store"))
    (project / FEATURES).unlink()
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(CvqaError, match="this run needs about"):
        run_pipeline(project, "features", "features")
    assert not (tmp_path / "store/images").exists()


def test_inference_reads_no_label_and_no_cue(project):
    before = read_table(project / layout.CHOICE_PREDICTIONS)
    rewrite(project, lambda row: row | {"answer": (row["answer"] + 1) % len(row["options"])})
    cues = project / layout.TRAINING_CUES
    write_table(cues, read_table(cues).slice(0, 0), **read_notes(cues))
    run_pipeline(project, "features", "features")
    run_pipeline(project, "choice", "choice")
    after = read_table(project / layout.CHOICE_PREDICTIONS)
    assert after["probabilities"].equals(before["probabilities"])
    assert not after["score"].equals(before["score"])


def test_training_reads_no_test_row_but_does_read_cues(project, monkeypatch, tmp_path):
    before = (project / MIXTURE).read_bytes()
    spoilt = {"answer": 0, "question": "?"}
    rewrite(project, lambda row: row | spoilt if row["split"] == "test" else row)
    table = read_table(project / FEATURES)
    run_pipeline(project, "features", "features")
    # A row's batch decides its rounding, so the other rows keep the features that they had.
    both = pa.concat_tables([table, read_table(project / FEATURES)])
    tested = pd.read_parquet(project / layout.CHOICE_QUESTIONS)["split"].to_numpy() == "test"
    old, new = column_matrix(both["fused"]).reshape(2, len(table), -1)
    assert new[~tested] == pytest.approx(old[~tested], abs=5e-3)
    assert (new[tested] != old[tested]).any(axis=1).all()
    mixed = both.take(np.arange(len(table)) + len(table) * tested)
    write_table(project / FEATURES, mixed, **read_notes(project / FEATURES))
    shutil.rmtree(project / layout.EXPERTS)
    monkeypatch.setenv("CVQA_CACHE", str(tmp_path / "store"))  # Or the expert would be restored.
    run_pipeline(project, "expert", "expert")
    assert (project / MIXTURE).read_bytes() == before

    (project / "cues.csv").write_text("option,positive,negative\nred,left,blue\nyes,2,no\n")
    change(project, "cues={source: file, file: cues.csv}")
    run_pipeline(project, "cues", "report")
    assert (project / MIXTURE).read_bytes() != before
    assert "got no usable cue" in (project / "reports/results.md").read_text()
    (project / "cues.csv").write_text("option,positive,negative\nno such option,x,\n")
    with pytest.raises(CvqaError, match="no usable cue for any training question"):
        run_pipeline(project, "cues", "cues")


def test_without_learning_the_model_is_the_backbone(project):
    change(project, "mixture.learning_rate=0")
    run_pipeline(project, "expert", "choice")
    rows = pd.read_parquet(project / layout.CHOICE_PREDICTIONS)
    assert rows["score"].tolist() == rows["per_token_score"].tolist()


def test_the_studies_repeat_the_pipeline_and_pair_their_rows(project):
    change(project, "choice_studies={run: all, seeds: 1, experts: [1], top_k: [3, 9]}")
    run_pipeline(project, "cues")
    studies = ChoiceResults.read(project / layout.CHOICE_STUDIES).studies
    assert list(studies) == ["baselines", "ablations", "prompt_only", "uncertainty", "sweep"]
    rows = {row.label: row for study in studies.values() for row in study.sets["scenes"]}
    metrics = json.loads((project / layout.CHOICE_METRICS).read_text())
    assert rows[FULL].accuracy.value == metrics["accuracy"]
    assert rows["Untrained backbone"].accuracy.value == metrics["untrained_accuracy"]
    assert rows["Untrained cosine"].accuracy.value == metrics["cosine_accuracy"]
    assert rows[PLAIN].difference.value == pytest.approx(
        rows[PLAIN].accuracy.value - metrics["accuracy"], abs=1e-3
    )
    assert [row.label for row in studies["sweep"].sets["scenes"]] == [FULL, "1 of 1", "3 of 8"]
    # Every variant is another model, or answers in another way.
    distinct = [json.dumps(row.diagnostics) for row in rows.values() if row.diagnostics]
    assert len(set(distinct)) == len(distinct)
    assert "Did concept guidance help" in (project / "reports/results.md").read_text()


def test_a_few_validation_rows_cannot_make_the_model_certain(project):
    rows = read_table(project / layout.CHOICE_QUESTIONS).to_pandas()
    known = likelihoods(project)
    words = WordEmbedder(
        load_backbone(pin("tiny-blip", None), BackboneParams(adapted_layers=2), "cpu")
    )
    per_token = (
        p / words.lengths(list(own)).numpy() for p, own in zip(known, rows["options"], strict=True)
    )
    rows["answer"] = pd.Series([p.argmax() for p in per_token], dtype="int32")
    rows.loc[rows.index[rows["split"] == "val"][3:], "split"] = "test"
    edits = rows.set_index("id")[["answer", "split"]].to_dict("index")
    rewrite(project, lambda row: row | edits[row["id"]])
    change(project, "mixture.learning_rate=0")
    run_pipeline(project, "expert", "choice")
    assert pd.read_parquet(project / layout.CHOICE_PREDICTIONS)["confidence"].mean() < 0.9


def test_prompts_are_compared_only_where_a_model_reads_them(project):
    with pytest.raises(CvqaError, match=r"`prompts` needs cues\.source"):
        change(project, "choice_studies.run=[prompts]")


@pytest.mark.parametrize(
    ("low", "high", "tone"), [(1, 3, "good"), (-1, 3, "unclear"), (-3, -1, "bad")]
)
def test_a_verdict_needs_an_interval_that_excludes_zero(low, high, tone):
    assert judge("", Number((low + high) / 2, 1, low=low, high=high), "").tone == tone
