import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from cvqa.analysis.evaluation.summary import abstention, effective_reliability, summarize
from cvqa.metrics.accuracy import vqa_score


def predictions():
    """Task a falls from 100 to 60 as b arrives; b has three questions, and scores 1 of them."""
    score = [0.6, 1.0, 0.0, 0.0]
    return pa.table(
        {
            "task": ["a", "b", "b", "b"],
            "scoring": ["plain"] * 4,
            "image": ["1", "1", "2", "3"],
            "question": ["p", "q", "q", "q"],
            "answers": [["x"], ["x"], ["y"], ["y"]],
            "question_type": ["own", "counting", "counting", "counting"],
            "novel": [False, True, True, False],
            "score": score,
            "step_scores": [[1.0, 0.6], *([np.nan, value] for value in score[1:])],
            "weights": [[0.5, 0.5], [0.0, 1.0], [1.0, 0.0], [0.0, 1.0]],
            "abstained": [False, False, True, True],
            "in_vocabulary": [True, True, False, False],
            "blind_score": [1.0, 0.0, 1.0, 1.0],
            "untrained_score": [0.0, 1.0, 1.0, 1.0],
            **dict.fromkeys(["confidence", "probability"], (0.65, 0.95, 0.15, 0.15)),
            **dict.fromkeys(["hard_probability", "oracle_probability"], (1.0,) * 4),
            **dict.fromkeys(["hard_score", "oracle_score", "common_score"], (1.0, 0.0, 0.0, 0.0)),
        }
    )


def test_by_hand():
    metrics = summarize(predictions(), ["a", "b"])
    expected = {
        "micro_accuracy": 40,
        "macro_accuracy": (60 + 100 / 3) / 2,
        "forgetting": 40,
        "backward_transfer": -40,
        "ece": (0.05 + 0.05 + 0.3) / 4,
        "router_entropy": np.log(2) / 4,
        "task_id_accuracy": 75,
    }
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert metrics["untrained"] == {"micro_accuracy": 75, "macro_accuracy": 50}
    assert metrics["blind"]["micro_accuracy"] == 75
    assert metrics["lead_over_blind"]["value"] == pytest.approx(-35)
    assert metrics["tasks"]["a"]["lead_over_blind"]["value"] == pytest.approx(-40)
    assert metrics["hard"] == {"micro_accuracy": 25, "macro_accuracy": 50, "ece": 0.75}
    assert metrics["tasks"]["b"]["vocabulary_coverage"] == pytest.approx(100 / 3, abs=1e-4)
    assert metrics["tasks"]["b"]["forgetting"] is None
    assert metrics["mean_per_type"]["arithmetic"] == pytest.approx(
        expected["macro_accuracy"], abs=1e-3
    )
    assert metrics["novel_composition"] == {"accuracy": 50, "tasks": {"b": 50}}
    assert abstention(predictions()) == {"coverage": 50, "risk": 20}
    thresholds = {"1": 0.1, "10": 0.5, "100": None}
    assert effective_reliability(predictions(), thresholds) == {"1": -10, "10": 40, "100": 0}


def test_every_test_row_counts_and_the_oracle_is_the_tasks_own_expert(smoke_project):
    found = pd.read_parquet(smoke_project / "data/predictions.parquet")
    rows = pd.read_parquet(smoke_project / "data/stream/tasks").query("split == 'test'")
    assert sorted(found["id"]) == sorted(rows["id"])
    scores = [vqa_score(a, list(b)) for a, b in zip(found["answer"], found["answers"], strict=True)]
    metrics = json.loads((smoke_project / "reports/metrics.json").read_text())
    assert metrics["micro_accuracy"] == pytest.approx(100 * np.mean(scores), abs=1e-4)
    for task, own in metrics["tasks"].items():
        cell = pd.read_parquet(smoke_project / f"data/tables/{task}/{task}.parquet")
        top = cell.query("split == 'test'")["top_score"].mean()
        assert own["oracle_accuracy"] == pytest.approx(100 * top, abs=1e-3)


def test_spellings_of_one_answer_count_once_in_the_normalised_mean():
    table = predictions().drop_columns("answers")
    table = table.append_column("answers", [[["x"], ["x"], ["Two"], ["2"]]])
    assert summarize(table, ["a", "b"])["mean_per_type"]["normalized_per_type"] == {"counting": 50}
