import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import brier_score_loss

from cvqa.core.errors import CvqaError
from cvqa.metrics.calibration import (
    brier_score,
    ece_if_calibrated,
    expected_calibration_error,
    reliability_bins,
)

FRACTION = st.floats(0, 1) | st.integers(0, 10).map(lambda tenths: tenths / 10)


def test_confidences_of_zero_and_one_have_no_bins_of_their_own():
    assert expected_calibration_error([0.95, 1.0], [1, 0]) == pytest.approx(0.475)
    bins = reliability_bins([0.95, 1.0, 0.0], [1, 0, 0])
    assert [row["count"] for row in bins] == [1, 0, 0, 0, 0, 0, 0, 0, 0, 2]
    assert bins[1] == {"lower": 0.1, "upper": 0.2, "count": 0, "confidence": None, "score": None}
    assert (bins[9]["confidence"], bins[9]["score"]) == pytest.approx((0.975, 0.5))


@given(st.lists(st.tuples(FRACTION, FRACTION), min_size=1), st.integers(1, 15))
def test_ece_equals_a_plain_loop(rows, bins):
    total = 0
    for number in range(bins):
        lower = number / bins if number else -1
        total += abs(sum(s - c for c, s in rows if lower < c <= (number + 1) / bins))
    confidence, score = zip(*rows, strict=True)
    assert expected_calibration_error(confidence, score, bins) == pytest.approx(total / len(rows))


def test_brier_score():
    confidence, score = [0.9, 0.2, 0.6], [1, 0, 0]
    assert brier_score(confidence, score) == pytest.approx(brier_score_loss(score, confidence))
    assert brier_score([0.5], [0.3]) == pytest.approx(0.04)


def test_the_floor_of_fair_coins_is_their_mean_deviation():
    # For 100 flips, E|heads - 50| / 100 = 0.0398.
    assert ece_if_calibrated([0.5] * 100, [0, 1] * 50) == pytest.approx(0.0398, rel=0.1)


def test_one_soft_score_is_no_evidence_of_a_low_floor():
    assert ece_if_calibrated([0.5], [0.3]) == 0.5


@pytest.mark.parametrize("annotators", [1, 4])
def test_the_floor_is_what_a_calibrated_model_gets(annotators):
    random = np.random.default_rng(0)
    confidence = random.random(500)
    scores = random.binomial(annotators, confidence, (200, 500)) / annotators
    actual = np.mean([expected_calibration_error(confidence, score) for score in scores])
    assert ece_if_calibrated(confidence, scores[0]) == pytest.approx(actual, rel=0.1)


@pytest.mark.parametrize("metric", [expected_calibration_error, brier_score, ece_if_calibrated])
def test_no_rows_and_bad_rows(metric):
    assert metric([], []) is None
    assert metric([1 + 1e-7], [1]) == 0
    with pytest.raises(CvqaError, match=r"confidence .* row 2 has nan"):
        metric([0.5, np.nan], [1, 1])
    with pytest.raises(CvqaError, match=r"score .* row 1 has 90"):
        metric([0.5], [90])
    with pytest.raises(CvqaError, match="confidence has 1, score has 2"):
        metric([0.5], [1, 1])
