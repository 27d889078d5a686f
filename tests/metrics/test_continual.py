import numpy as np
import pytest
from numpy import nan

from cvqa.core.errors import CvqaError
from cvqa.metrics.continual import backward_transfer, forgetting, macro_accuracy, micro_accuracy

MATRIX = np.array([[0.5, nan, nan], [0.7, 0.6, nan], [0.4, 0.7, 1.0]])
SIZES = [10, 30, 60]


def test_a_worked_example():
    assert micro_accuracy(MATRIX, SIZES) == pytest.approx(0.04 + 0.21 + 0.6)
    assert macro_accuracy(MATRIX) == pytest.approx(0.7)
    assert forgetting(MATRIX) == pytest.approx((0.3 - 0.1) / 2)
    assert forgetting(MATRIX, SIZES) == pytest.approx((10 * 0.3 - 30 * 0.1) / 40)
    assert backward_transfer(MATRIX) == pytest.approx((-0.1 + 0.1) / 2)


def test_the_last_task_is_not_in_the_mean():
    matrix = [[0.8, nan], [0.6, 0.9]]
    assert forgetting(matrix) == pytest.approx(0.2)
    assert backward_transfer(matrix) == pytest.approx(-0.2)


def test_one_task_has_nothing_to_forget():
    assert (forgetting([[0.8]]), backward_transfer([[0.8]])) == (None, None)


def test_earlier_steps():
    assert micro_accuracy(MATRIX[:2], SIZES) == pytest.approx(0.625)
    assert forgetting(MATRIX[:2], SIZES) == pytest.approx(-0.2)


def test_accuracy_before_a_task_is_learned_cannot_be_forgotten():
    assert forgetting(np.nan_to_num(MATRIX, nan=1.0)) == forgetting(MATRIX)


def test_a_task_without_test_rows_is_left_out():
    matrix = np.where([True, False, False], nan, MATRIX)
    assert macro_accuracy(matrix) == pytest.approx(0.85)
    assert forgetting(matrix) == pytest.approx(-0.1)


def test_bad_shapes():
    with pytest.raises(CvqaError, match="shape"):
        macro_accuracy(MATRIX[:, :2])
    with pytest.raises(CvqaError, match="2 task sizes"):
        micro_accuracy(MATRIX, SIZES[:2])
