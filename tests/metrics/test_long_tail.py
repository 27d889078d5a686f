import pytest

from cvqa.core.errors import CvqaError
from cvqa.metrics.long_tail import (
    answer_counts,
    group_members,
    main_answer,
    per_answer_weights,
    weighted_accuracy,
)


@pytest.mark.parametrize(
    ("references", "answer"),
    [
        (["3", "3", "two", "2", "Two."], "2"),
        (["red", "blue"], "blue"),
        (["blue", "red"], "blue"),
        (["A", "+", "a"], "a"),
    ],
)
def test_the_main_answer_merges_spellings_and_breaks_ties_whatever_the_order(references, answer):
    assert main_answer(references) == answer


def test_a_question_without_references_is_refused():
    with pytest.raises(CvqaError, match="no reference answers"):
        main_answer([])


def test_counts_are_of_questions_not_of_annotators():
    questions = [["dog"] * 9 + ["cat"], ["The dog"], ["cat", "cat", "dog"]]
    assert answer_counts(questions) == {"dog": 2, "cat": 1}


def test_both_thresholds_are_in_the_middle_and_unseen_answers_in_the_tail():
    found = group_members([101, 100, 20, 19, 0], head_above=100, tail_below=20)
    assert {group: rows.nonzero()[0].tolist() for group, rows in found.items()} == {
        "head": [0],
        "middle": [1, 2],
        "tail": [3, 4],
    }


def test_per_answer_accuracy_counts_each_answer_once():
    # yes scores 0.9 on three rows, red 0.3 on one and 4 nothing: (0.9 + 0.3 + 0) / 3.
    weights = per_answer_weights(["yes", "red", "yes", "yes", "4"])
    assert weighted_accuracy([1, 0.3, 1, 0.7, 0], weights) == pytest.approx(0.4)


def test_an_empty_group_has_no_accuracy_but_a_failed_one_has_zero():
    groups, scores = group_members([500, 500, 3], 100, 20), [1, 0.6, 0]
    found = {group: weighted_accuracy(scores, rows) for group, rows in groups.items()}
    assert found == {"head": pytest.approx(0.8), "middle": None, "tail": 0}
