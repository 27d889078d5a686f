from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvqa.metrics.selective import (
    best_reliability_threshold,
    coverage_at_risk,
    effective_reliability,
    risk_coverage,
    risk_coverage_area,
)

CONFIDENCE, SCORE = [0.6, 0.9, 0.2, 0.8], [0, 1, 0.3, 0.6]
QUARTERS = st.integers(0, 4).map(lambda quarters: quarters / 4)
ROWS = st.lists(st.tuples(QUARTERS, QUARTERS), min_size=1)


def test_a_worked_example():
    coverage, risk = risk_coverage(CONFIDENCE, SCORE)
    assert coverage == pytest.approx([0.25, 0.5, 0.75, 1])
    assert risk == pytest.approx([0, 0.2, 1.4 / 3, 0.525])
    assert risk_coverage_area(CONFIDENCE, SCORE) == pytest.approx((0.2 + 1.4 / 3 + 0.2625) / 4)
    assert coverage_at_risk(CONFIDENCE, SCORE, 0.2) == 0.5
    assert effective_reliability(CONFIDENCE, SCORE, 0.6, cost=10) == pytest.approx(-8.4 / 4)
    assert best_reliability_threshold(CONFIDENCE, SCORE, cost=10) == 0.8


@pytest.mark.parametrize("score", [[1, 0], [0, 1]])
def test_equal_confidences_are_never_split(score):
    assert risk_coverage([0.5, 0.5], score)[1].tolist() == [0.5, 0.5]
    assert coverage_at_risk([0.5, 0.5], score, 0.1) == 0


def test_a_risk_that_is_met_on_paper_is_met():
    assert coverage_at_risk([0.5], [0.7], 0.3) == 1


@given(ROWS, QUARTERS)
def test_coverage_equals_trying_every_threshold(rows, risk):
    losses = [[1 - s for c, s in rows if c >= threshold] for threshold, _ in rows]
    most = max((len(kept) for kept in losses if fmean(kept) <= risk), default=0)
    assert coverage_at_risk(*np.transpose(rows), risk) == most / len(rows)


@given(ROWS, st.sampled_from([1, 10]))
def test_the_best_threshold_is_the_lowest_that_nothing_beats(rows, cost):
    confidence, score = np.transpose(rows)
    candidates = [*sorted(set(confidence)), None]
    best = max(candidates, key=lambda t: effective_reliability(confidence, score, t, cost))
    assert best_reliability_threshold(confidence, score, cost) == best


def test_a_model_that_is_always_wrong_should_answer_nothing():
    assert best_reliability_threshold([0.9, 0.1], [0, 0], cost=1) is None


def test_no_rows():
    assert risk_coverage_area([], []) is None
    assert coverage_at_risk([], [], 0.1) is None
    assert effective_reliability([], [], 0.5, 1) is None
    assert best_reliability_threshold([], [], 1) is None
