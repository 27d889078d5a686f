import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score

from cvqa.metrics.long_tail import mean_per_type

TYPES = ["color"] * 4 + ["count"] * 2
REFERENCES = ["red", "red", "teal", "mauve", "1", "1"]
SCORES = [1, 1, 1, 0, 1, 0]


def test_a_worked_example():
    means = mean_per_type(TYPES, REFERENCES, SCORES)
    assert means["per_type"] == {"color": 0.75, "count": 0.5}
    assert (means["arithmetic"], means["harmonic"]) == pytest.approx((0.625, 0.6))
    assert means["normalized_arithmetic"] == pytest.approx(7 / 12)
    assert means["normalized_harmonic"] == pytest.approx(4 / 7)


def test_a_failed_type_and_no_types():
    assert mean_per_type(["a", "b"], ["x", "x"], [1, 0])["harmonic"] == 0
    assert mean_per_type([], [], [])["arithmetic"] is None


@given(st.lists(st.tuples(st.sampled_from("xy"), st.sampled_from("xy")), max_size=20))
def test_normalised_accuracy_is_balanced_accuracy(rows):
    references, predictions = zip(("x", "x"), ("y", "x"), *rows, strict=True)
    scores = [a == b for a, b in zip(references, predictions, strict=True)]
    means = mean_per_type(["type"] * len(scores), references, scores)
    expected = balanced_accuracy_score(references, predictions)
    assert means["normalized_arithmetic"] == pytest.approx(expected)
