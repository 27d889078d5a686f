import numpy as np
import pytest

from cvqa.core.errors import CvqaError
from cvqa.routing.abstention import (
    choose_threshold,
    estimate_threshold,
    images_needed,
    images_usually_needed,
)
from cvqa.routing.needs import expected_images


def calibrated(images, questions=1, seed=0):
    """Uniform confidence that is the chance of being right: threshold t has risk (1 - t) / 2."""
    random = np.random.default_rng(seed)
    confidence = random.random(images * questions)
    score = random.random(len(confidence)) < confidence
    return confidence, score, np.arange(images).repeat(questions)


def test_the_guarantee_holds_and_is_of_use():
    found = [choose_threshold(*calibrated(200, seed=seed), 0.3, 0.1).value for seed in range(150)]
    coverage = np.array([0 if value is None else 1 - value for value in found])
    assert np.mean(coverage / 2 > 0.3) <= 0.1
    assert coverage.mean() > 0.3  # Knowing the true risk would allow 0.6.


def test_the_guarantee_holds_when_questions_on_an_image_fail_together():
    images = np.arange(30).repeat(8)

    def share_certified(units):
        # Every threshold has a risk of 0.31, so any that is returned breaks the promise.
        random = np.random.default_rng(0)
        draws = ((random.random(240), (random.random(30) > 0.31)[images]) for _ in range(100))
        return np.mean([choose_threshold(*rows, units, 0.3, 0.1).reason is None for rows in draws])

    assert share_certified(images) <= 0.1 < share_certified(np.arange(240))


def test_a_large_hold_out_comes_close_to_the_true_limit():
    assert 0.6 < choose_threshold(*calibrated(4000, 3), 0.2, 0.01).value < 0.65


def test_rows_that_are_not_allowed_are_neither_errors_nor_evidence():
    confidence, right = np.ones(400), np.arange(400) % 2 == 0
    assert choose_threshold(confidence, right, np.arange(400), 0.2, 0.1).value is None
    assert choose_threshold(confidence, right, np.arange(400), 0.2, 0.1, right).value is not None
    assert choose_threshold(confidence, right, np.arange(400), 0.2, 0.1, False).value is None


def test_an_estimate_is_the_lowest_threshold_that_keeps_these_rows_within_the_risk():
    confidence = np.repeat([0.9, 0.6, 0.3], 10)
    score = np.repeat([1.0, 0.6, 0.0], 10)  # Error rates of 0, 0.2 and 0.47, from the top down.
    assert estimate_threshold(confidence, score, 0.25) == 0.301
    assert estimate_threshold(confidence, score, 0.1) == 0.601
    # Five confident rows say nothing, so confidence is taken at its word. Ten wrong ones do.
    assert estimate_threshold(confidence[5:], score[5:], 0.1) == 0.9
    assert estimate_threshold(confidence, 0 * score, 0.1) is None


def test_the_usual_need_is_worked_by_hand():
    # 2 ln(1 / 0.065) / (0.1 ln(0.1 / 0.2) + 0.9 ln(0.9 / 0.8)) = 148.997
    assert images_usually_needed(0.2, 0.1) == 149
    scores = np.random.default_rng(0).random((50, 149)) > 0.1
    found = [choose_threshold([0.9] * 149, 1.0 * own, np.arange(149), 0.2, 0.1) for own in scores]
    assert np.mean([own.value is not None for own in found]) > 0.8
    # Memory keeps half of the 200 earlier reserved rows, which is 1 - 0.5^2 of their images.
    found = expected_images({"old": (400, 200), "new": (100, 50)}, 0.5, 100)
    assert found == {"old": 0.5 * 200 * 0.75, "new": 0.5 * 50 * 0.75}


def test_the_order_of_rows_does_not_matter():
    columns = calibrated(200, 3)
    order = np.random.default_rng(0).permutation(600)
    threshold = choose_threshold(*columns, 0.3, 0.1)
    assert threshold.value is not None
    assert choose_threshold(*(column[order] for column in columns), 0.3, 0.1) == threshold


def test_equal_confidences_are_answered_together():
    confidence = np.repeat([0.9, 0.5], 200)
    score = np.arange(400) < 220  # Answering a part of the 0.5s would be safe; all of them is not.
    assert choose_threshold(confidence, score, np.arange(400), 0.1, 0.1).value == 0.501


def test_an_image_counts_once_however_many_questions_it_has():
    images = np.concatenate([np.arange(100), np.full(500, 100)])
    assert choose_threshold(np.ones(600), images < 100, images, 0.1, 0.1).value == 0


def test_soft_scores_count_in_part():
    rows = np.ones(300), np.full(300, 0.9), np.arange(300)
    assert choose_threshold(*rows, 0.12, 0.1).value == 0
    assert "do not certify" in choose_threshold(*rows, 0.09, 0.1).reason


@pytest.mark.parametrize(("risk", "delta"), [(0.05, 0.1), (0.1, 0.05), (0.3, 0.1)])
def test_the_stated_number_of_images_is_what_a_perfect_model_needs(risk, delta):
    def perfect(images):
        sure = np.ones(4 * images)
        return choose_threshold(sure, sure, np.arange(images).repeat(4), risk, delta)

    needed = images_needed(risk, delta)
    assert needed > np.log(delta) / np.log(1 - risk)  # No valid method can do with fewer.
    assert perfect(needed).value is not None
    short = perfect(needed - 1)
    assert (short.value, short.rows, short.images) == (None, 4 * (needed - 1), needed - 1)
    assert f"at least {needed} images" in short.reason
    assert "Too few" in perfect(0).reason


@pytest.mark.parametrize(("risk", "delta", "name"), [(0, 0.1, "risk"), (0.1, 1, "delta")])
def test_bad_levels(risk, delta, name):
    with pytest.raises(CvqaError, match=name):
        choose_threshold(*calibrated(50), risk, delta)
