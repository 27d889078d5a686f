"""The shared bootstrap, against recomputing each metric on each resample, and by hand."""

import numpy as np
import pyarrow as pa
import pytest

from cvqa.analysis.measures import difference, measure
from cvqa.metrics import continual
from cvqa.metrics.bootstrap import Bootstrap, estimate
from cvqa.metrics.calibration import expected_calibration_error
from cvqa.storage.parquet import column_matrix, matrix_column

TASKS = ["b", "a", "c"]
# The last task is so small that some resamples miss it; so is the second, which is forgotten.
OWNER = np.array(["b"] * 50 + ["a"] * 2 + ["c"] * 3)
IMAGES = np.random.default_rng(0).integers(20, size=len(OWNER)).astype(str)


def random_predictions(seed):
    random = np.random.default_rng(seed)
    scores = random.choice([0, 0.3, 0.6, 1], (len(OWNER), 3))
    scores[np.arange(3) < np.array([TASKS.index(task) for task in OWNER])[:, None]] = np.nan
    return pa.table(
        {
            "task": OWNER,
            "image": IMAGES,
            "confidence": random.integers(21, size=len(OWNER)) / 20,  # Some on the bins' edges.
            "step_scores": matrix_column(scores),
            "weights": matrix_column(random.dirichlet(np.ones(3), len(OWNER))),
        }
    )


def plain(metric, predictions, rows):
    scores, weights = (column_matrix(predictions[key])[rows] for key in ("step_scores", "weights"))
    parts = [scores[OWNER[rows] == task] for task in TASKS]
    matrix = 100 * np.transpose([p.mean(axis=0) if len(p) else [np.nan] * 3 for p in parts])
    confidence = predictions["confidence"].to_numpy()[rows]
    return {
        "micro_accuracy": lambda: 100 * scores[:, -1].mean(),
        "macro_accuracy": lambda: continual.macro_accuracy(matrix),
        "forgetting": lambda: continual.forgetting(matrix),
        "backward_transfer": lambda: continual.backward_transfer(matrix),
        "ece": lambda: expected_calibration_error(confidence, scores[:, -1]),
        "overconfidence": lambda: 100 * (confidence - scores[:, -1]).mean(),
        "router_entropy": lambda: -(weights * np.log(weights)).sum(axis=1).mean(),
        "task_id_accuracy": lambda: 100 * (np.take(TASKS, weights.argmax(1)) == OWNER[rows]).mean(),
    }[metric]()


def test_every_paired_interval_equals_recomputing_the_metric_on_each_resample():
    bootstrap, (a, b) = Bootstrap(IMAGES, resamples=120), map(random_predictions, (1, 2))
    first, second = (measure(table, TASKS, bootstrap) for table in (a, b))
    assert len(first[None]) == 8
    names, random = np.unique(IMAGES), np.random.default_rng(0)
    draws = [names, *(names[random.integers(len(names), size=len(names))] for _ in range(120))]
    samples = [np.concatenate([np.flatnonzero(name == IMAGES) for name in own]) for own in draws]
    for metric in first[None]:
        value, *others = (plain(metric, a, rows) - plain(metric, b, rows) for rows in samples)
        expected = value, *np.quantile(others, (0.025, 0.975))
        found = difference([first], [second], metric)
        assert (found.value, found.low, found.high) == pytest.approx(expected, abs=1e-4), metric


def test_an_estimate_averages_runs_before_taking_quantiles():
    resamples = np.arange(41.0)
    found = estimate([np.array([1, *resamples]), np.array([3, *(resamples + 2)])])
    assert (found.value, found.low, found.high, found.runs) == (2, 2, 40, [1, 3])
    assert found.spread == pytest.approx(2**0.5)


def test_one_image_gives_a_value_without_an_interval():
    found = estimate([Bootstrap(["x", "x"]).mean([1, 0], ["x", "x"])])
    assert (found.value, found.low, found.high, found.spread) == (0.5, None, None, None)
