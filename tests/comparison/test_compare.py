"""The `compare` stage on the smoke project, with baselines whose answers are known."""

import json
import shutil
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from safetensors.numpy import load_file

from cvqa.analysis.comparison.compare import PairedBootstrap, our_spending
from cvqa.analysis.comparison.results import DETAILS_FILE, HEADLINE, Comparison
from cvqa.analysis.evaluation.predictions import predict_stream
from cvqa.analysis.evaluation.summary import accuracy_matrix
from cvqa.core.errors import CvqaError
from cvqa.metrics import continual
from cvqa.metrics.long_tail import main_answer, per_answer_weights
from cvqa.pipeline.dvc_file import run_pipeline
from cvqa.pipeline.params_file import update_params
from cvqa.routing.judging import Judge
from cvqa.routing.params import AggregateParams
from cvqa.routing.router import Router
from cvqa.routing.tables import Tables
from cvqa.storage import layout
from cvqa.storage.costs import Cost, record_expert_cost
from cvqa.storage.files import read_record
from cvqa.storage.parquet import matrix_column, read_table, write_table
from tests.comparison.support import HELD_OUT, add_baseline, copy_project, guesses

TASKS = ["exist", "color", "count"]


@pytest.fixture
def project(smoke_project, tmp_path):
    return copy_project(smoke_project, tmp_path)


def compared(project, **overlay):
    update_params(project / "params.yaml", overlay)
    run_pipeline(project, "compare", "compare")
    return Comparison.read(project / DETAILS_FILE)


def load(path):
    return json.loads(path.read_text())


def our_answers(project):
    judge = Judge.read(project / layout.CALIBRATION)
    routers = [Router.load(project / layout.router_file(task)) for task in TASKS]
    inputs = ["question", "fused", "image"]
    return predict_stream(Tables(project), routers, judge, inputs, AggregateParams(), HELD_OUT)


@pytest.mark.parametrize(
    "overlay", [{}, {"router": {"buffer": 10}}, {"aggregate": {"calibrate": False}}]
)
def test_a_baseline_with_our_answers_gets_our_figures(project, overlay):
    update_params(project / "params.yaml", {"aggregate": {"selector": False}})  # It has none.
    update_params(project / "params.yaml", overlay)
    run_pipeline(project, "calibrate", "evaluate")
    add_baseline(project, "er", our_answers(project))
    details, metrics = compared(project), load(project / layout.METRICS)
    expected = {key: metrics[key] for key in HEADLINE}
    assert load(project / layout.COMPARISON) == {"er": pytest.approx(expected, abs=2e-4)}
    twin = details.baselines["er"]
    assert twin.metrics == details.ours.metrics
    assert twin.tasks == {task: found["accuracy"] for task, found in metrics["tasks"].items()}
    assert twin.metrics["lead_of_cvqa"].high == twin.metrics["lead_of_cvqa"].low == 0
    before = metrics["confidence"]["ece_before_calibrator"]
    assert twin.metrics["ece_before_calibrator"].value == pytest.approx(before, abs=2e-4)
    assert (before == metrics["ece"]) == ("aggregate" in overlay)


def test_a_baseline_is_measured_by_its_own_answers_and_calibrated_within_its_memory(project):
    answers = guesses(project, 0.7)
    add_baseline(project, "er", answers)
    add_baseline(project, "er_0", answers, "er", memory=0)
    details, tested = compared(project), answers.filter(pc.field("split") == "test")
    found = {key: e and e.value for key, e in details.baselines["er"].metrics.items()}
    matrix, accuracy = 100 * accuracy_matrix(tested, TASKS), 100 * np.mean(tested["score"])
    ours = load(project / layout.METRICS)["micro_accuracy"]
    assert found["micro_accuracy"] == pytest.approx(accuracy, abs=1e-3)
    assert found["forgetting"] == pytest.approx(continual.forgetting(matrix), abs=1e-3)
    assert found["lead_of_cvqa"] == pytest.approx(ours - accuracy, abs=1e-3)
    reserved = Counter(answers.filter(pc.field("split") == "reserved")["task"].to_pylist())
    used = [found.calibration_rows for found in details.baselines.values()]
    assert used[0] == read_record(project / layout.CALIBRATION)["steps"]["count"]["rows"]
    assert used[0] > used[1] == reserved["count"]


def test_long_tail_figures_equal_a_plain_count(project):
    details = compared(project, long_tail={"head_above": 8, "tail_below": 5})
    trained, by_group, by_answer = Counter(), defaultdict(list), defaultdict(list)
    for task in TASKS:
        for row in read_table(project / layout.task_file(task)).to_pylist():
            trained[task, main_answer(row["answers"])] += row["split"] == "train"
    for row in read_table(project / layout.PREDICTIONS).to_pylist():
        count = trained[answer := (row["task"], main_answer(row["answers"]))]
        by_group["head" if count > 8 else "tail" if count < 5 else "middle"].append(row["score"])
        by_answer[answer].append(row["score"])
    assert len(by_group) == 3
    by_group["per_answer"] = [np.mean(scores) for scores in by_answer.values()]
    for group, scores in by_group.items():
        found = details.ours.metrics[f"{group}_accuracy"]
        assert found.value == pytest.approx(100 * np.mean(scores), abs=1e-3)
    counts = [count for (task, _), count in trained.items() if task == "color" and count]
    assert details.answers["color"].counts == sorted(counts, reverse=True)


def test_what_is_undefined_is_null(smoke_project):
    details = Comparison.read(smoke_project / DETAILS_FILE)
    assert details.ours.metrics["head_accuracy"] is None
    assert details.answers["color"].groups["head"].accuracy is None
    untrained = details.untrained.metrics
    assert untrained["ece"] is untrained["forgetting"] is None
    expected = load(smoke_project / layout.METRICS)["untrained"]["macro_accuracy"]
    assert untrained["macro_accuracy"].value == pytest.approx(expected, abs=2e-4)


def test_the_interval_of_per_answer_accuracy_is_centred_though_rare_answers_drop_out():
    # One answer is always right. Ninety-nine others occur once, and a third of them are right.
    answers, score = [0] * 300 + list(range(1, 100)), np.array([1.0] * 300 + [1, 0, 0] * 33)
    columns = {"task": ["a"] * 399, "image": [str(row) for row in range(399)]}
    columns |= dict.fromkeys(("score", "probability", "confidence"), score)
    columns |= dict.fromkeys(("step_scores", "weights"), matrix_column(score[:, None]))
    rows = pa.table(columns)
    scorer = PairedBootstrap(rows, ["a"], {"per_answer_accuracy": per_answer_weights(answers)})
    found = scorer.score(rows).metrics["per_answer_accuracy"]
    assert found.value == pytest.approx(34)
    assert (found.low + found.high) / 2 == pytest.approx(34, abs=1)


def test_a_removed_method_leaves_no_trace_and_no_timing(project, smoke_project):
    add_baseline(project, "er", guesses(project, 0.5))
    assert compared(project).baselines["er"].run.seconds == 6.5
    shutil.copy(smoke_project / "params.yaml", project)
    compared(project)
    assert load(project / layout.COMPARISON) == {}
    assert (project / DETAILS_FILE).read_bytes() == (smoke_project / DETAILS_FILE).read_bytes()
    assert "seconds" not in (project / DETAILS_FILE).read_text()


def test_stale_or_damaged_output_is_refused_by_name(project):
    answers, path = guesses(project, 0.5), project / layout.baseline_predictions("er")
    add_baseline(project, "er", answers.slice(1))
    with pytest.raises(CvqaError, match=f"er.predictions.parquet .*'{answers['id'][0]}' of exist"):
        compared(project)
    write_table(path, answers, tasks=TASKS[::-1])
    with pytest.raises(CvqaError, match="comes from other tasks"):
        compared(project)
    shutil.rmtree(path.parent)
    with pytest.raises(CvqaError, match=r"run\.json is missing"):
        compared(project)


def test_our_cost_sums_all_the_experts_or_is_unknown(smoke_project, tmp_path, monkeypatch):
    monkeypatch.setenv("CVQA_CACHE", str(tmp_path))
    folders = [smoke_project / layout.EXPERTS / task for task in TASKS]
    for folder, peak in zip(folders, (5, 9, 7), strict=True):
        assert our_spending(smoke_project, TASKS).seconds is None
        record_expert_cost(folder, Cost(1.5, peak))
    spent = our_spending(smoke_project, TASKS)
    assert (spent.seconds, spent.peak_bytes) == (4.5, 9)
    files = [load_file(path) for folder in folders for path in folder.glob("*.safetensors")]
    assert spent.trained_parameters == sum(t.size for file in files for t in file.values())
