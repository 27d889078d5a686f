import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

from cvqa.core.errors import CvqaError
from cvqa.routing.scaling import MAX_TEMPERATURE, MIN_TEMPERATURE, fit_scaling


def calibrated(rows, answers, seed=0):
    """Logits, and one-hot targets drawn from them."""
    random = np.random.default_rng(seed)
    logits = 3 * random.normal(size=(rows, answers))
    return logits, random.multinomial(1, softmax(logits, axis=1)).astype(float)


def loss(logits, targets):
    kept = np.isfinite(logits) * targets
    weights = kept / np.maximum(kept.sum(axis=1, keepdims=True), 1)
    return -np.sum(weights * np.nan_to_num(log_softmax(logits, axis=1), neginf=0)) / len(logits)


def test_a_worked_example():
    # softmax([2, 0] / T) = (0.75, 0.25) at T = 2 / ln 3, whatever the targets sum to.
    scaling = fit_scaling("temperature", [[2, 0], [5, 1]], [[0.9, 0.3], [0, 0]])
    assert scaling.temperature == pytest.approx(2 / np.log(3))
    assert (scaling.rows, scaling.at_bound) == (1, False)


@pytest.mark.parametrize("factor", [0.5, 3])
def test_the_temperature_undoes_a_factor(factor):
    logits, targets = calibrated(2000, 10)
    scaling = fit_scaling("temperature", factor * logits, targets)
    assert scaling.temperature == pytest.approx(factor, rel=0.06)


def test_all_right_or_all_wrong_stops_at_a_flagged_bound():
    for sign, bound in ((1, MIN_TEMPERATURE), (-1, MAX_TEMPERATURE)):
        scaling = fit_scaling("temperature", sign * 90 * np.eye(4), np.eye(4))
        assert (scaling.temperature, scaling.at_bound) == (bound, True)


@pytest.mark.parametrize("kind", ["none", "temperature", "vector"])
@pytest.mark.parametrize("rows", [0, 3])
def test_with_nothing_to_learn_from_logits_are_unchanged(kind, rows):
    scaling = fit_scaling(kind, np.ones((rows, 2)), np.zeros((rows, 2)))
    assert scaling.rows == 0
    assert scaling.apply([[1, -np.inf]]).tolist() == [[1, -np.inf]]


def test_vector_scaling_undoes_a_bias():
    logits, targets = calibrated(3000, 4)
    fresh, _ = calibrated(200, 4, seed=1)
    bias = np.array([2, 0, 0, -1])

    def error(kind):
        scaled = fit_scaling(kind, logits + bias, targets).apply(fresh + bias)
        return np.abs(softmax(scaled, axis=1) - softmax(fresh, axis=1)).mean()

    assert error("vector") < error("temperature") / 4


@pytest.mark.parametrize("rows", [20, 200])
def test_vector_scaling_does_not_overfit_few_rows_of_many_answers(rows):
    fresh, fresh_targets = calibrated(1000, 300, seed=1)
    temperature, vector = (
        loss(fit_scaling(kind, *calibrated(rows, 300)).apply(fresh), fresh_targets)
        for kind in ("temperature", "vector")
    )
    assert vector < temperature * 1.015


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(1, 12), st.sampled_from([0.01, 1, 300]))
def test_each_kind_is_no_worse_than_the_last_and_keeps_absent_columns(seed, rows, spread):
    random = np.random.default_rng(seed)
    logits = spread * random.normal(size=(rows, 5))
    logits[:, 1:][random.random((rows, 4)) < 0.3] = -np.inf
    targets = random.choice([0, 0, 0, 0.3, 1], size=(rows, 5))
    losses = []
    for kind in ("none", "temperature", "vector"):
        scaled = fit_scaling(kind, logits, targets).apply(logits)
        assert (np.isfinite(scaled) == np.isfinite(logits)).all()
        losses.append(loss(scaled, targets))
    assert (np.diff(losses) <= 1e-9).all()


def test_a_row_with_no_columns_stays_so():
    scaling = fit_scaling("vector", [[2, 0], [-np.inf, -np.inf]], [[0.9, 0.3], [1, 0]])
    assert np.isneginf(scaling.apply([-np.inf, -np.inf])).all()


def test_a_scaling_refuses_logits_of_another_width():
    scaling = fit_scaling("vector", *calibrated(30, 4))
    with pytest.raises(CvqaError, match="for 4 answers, not 5"):
        scaling.apply(np.zeros((1, 5)))


def test_bad_input():
    with pytest.raises(CvqaError, match="Row 2"):
        fit_scaling("temperature", [[0, 1], [np.nan, 1]], np.eye(2))
    with pytest.raises(CvqaError, match=r"\(2, 2\) and \(3, 3\)"):
        fit_scaling("temperature", np.eye(2), np.eye(3))
