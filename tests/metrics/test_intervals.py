import numpy as np
import pytest
from scipy.stats import bootstrap

from cvqa.core.errors import CvqaError
from cvqa.metrics.intervals import mean_interval, paired_interval, statistic_interval

VALUES = np.random.default_rng(0).random(200)
IMAGES = np.arange(200)


def test_one_question_an_image_equals_scipy():
    expected = bootstrap([VALUES], np.mean, method="percentile", random_state=0).confidence_interval
    assert mean_interval(VALUES, IMAGES) == pytest.approx((VALUES.mean(), *expected), abs=0.003)


def test_copies_of_a_question_do_not_narrow_the_interval():
    copied = mean_interval(VALUES.repeat(8), IMAGES.repeat(8))
    assert copied == pytest.approx(mean_interval(VALUES, IMAGES))


def test_the_seed_matters_and_the_order_of_rows_does_not():
    names = np.array([f"{image // 3}.png" for image in IMAGES])
    interval = mean_interval(VALUES, names)
    assert mean_interval(VALUES[::-1], names[::-1]) == pytest.approx(interval)
    assert mean_interval(VALUES, names, seed=1) != interval


def test_pairing_removes_what_two_methods_share():
    assert paired_interval(VALUES + 0.01, VALUES, IMAGES) == pytest.approx((0.01, 0.01, 0.01))


def test_a_general_statistic_sees_the_same_resamples():
    images = np.sqrt(IMAGES).astype(int)
    general = statistic_interval(lambda rows: VALUES[rows].mean(), images, level=0.8)
    assert general == pytest.approx(mean_interval(VALUES, images, level=0.8))


def test_resamples_without_a_value_are_left_out():
    assert statistic_interval(lambda rows: 1.0 if 0 in rows else None, IMAGES) == (1, 1, 1)
    assert statistic_interval(lambda rows: None, IMAGES) is None


def test_too_few_images_and_bad_arguments():
    assert mean_interval([0, 1], ["a", "a"]) is None
    assert mean_interval([], []) is None
    assert statistic_interval(len, []) is None
    with pytest.raises(CvqaError, match="a has 2, b has 1"):
        paired_interval([0, 1], [0], ["a", "b"])
    with pytest.raises(CvqaError, match="level"):
        mean_interval(VALUES, IMAGES, level=95)


def test_the_values_are_those_of_the_first_release():
    images = np.sqrt(IMAGES).astype(int)  # Past 9, so that numbers and text sort differently.
    assert mean_interval(VALUES, images) == pytest.approx(
        (0.5396296694269, 0.49651233562, 0.582551463548), abs=1e-12
    )
    median = statistic_interval(
        lambda rows: np.median(VALUES[rows]), images.astype(str), level=0.8, resamples=50, seed=3
    )
    assert median == pytest.approx((0.5609383597782, 0.538288799672, 0.5963073518746), abs=1e-12)
