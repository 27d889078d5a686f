import numpy as np
import pytest
from scipy.stats import bootstrap

from cvqa.core.errors import CvqaError
from cvqa.metrics.bootstrap import Bootstrap, estimate, estimate_difference, mean_interval

VALUES = np.random.default_rng(0).random(200)
IMAGES = np.arange(200)


def test_one_question_an_image_equals_scipy():
    expected = bootstrap([VALUES], np.mean, method="percentile", random_state=0).confidence_interval
    assert mean_interval(VALUES, IMAGES) == pytest.approx((VALUES.mean(), *expected), abs=0.003)


def test_copies_of_a_question_do_not_narrow_the_interval():
    copied = mean_interval(VALUES.repeat(8), IMAGES.repeat(8))
    assert copied == pytest.approx(mean_interval(VALUES, IMAGES))


def test_the_order_of_rows_does_not_matter():
    names = np.array([f"{image // 3}.png" for image in IMAGES])
    interval = mean_interval(VALUES, names)
    assert mean_interval(VALUES[::-1], names[::-1]) == pytest.approx(interval)


def test_pairing_removes_what_two_methods_share():
    better, worse = (Bootstrap(IMAGES).mean(own, IMAGES) for own in (VALUES + 0.01, VALUES))
    found = estimate_difference([better], [worse])
    assert (found.value, found.low, found.high) == (0.01, 0.01, 0.01)


def test_resamples_without_a_value_are_left_out():
    found = estimate([Bootstrap(IMAGES).mean([1], [0])])
    assert (found.value, found.low, found.high) == (1, 1, 1)
    assert estimate([Bootstrap(IMAGES).mean([], [])]) is None


def test_too_few_images_and_bad_arguments():
    assert mean_interval([0, 1], ["a", "a"]) is None
    assert mean_interval([], []) is None
    with pytest.raises(CvqaError, match="values has 2, images has 1"):
        mean_interval([0, 1], ["a"])


def test_the_values_are_those_of_the_first_release():
    images = [f"{image:02}.png" for image in np.sqrt(IMAGES).astype(int)]
    assert mean_interval(VALUES, images) == pytest.approx(
        (0.5396296694269, 0.49651233562, 0.582551463548), abs=1e-12
    )
