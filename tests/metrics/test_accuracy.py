from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvqa.core.errors import CvqaError
from cvqa.metrics.accuracy import RULES, vqa_score

COLORS = st.sampled_from(["red", "green", "blue"])


def test_zero_to_five_matches_of_ten():
    scores = [vqa_score("red", ["red"] * m + ["blue"] * (10 - m)) for m in range(6)]
    assert scores == [0, 0.3, 0.6, 0.9, 1, 1]


@given(COLORS, st.lists(COLORS, min_size=4, max_size=12), st.sampled_from(RULES))
def test_equals_leaving_each_annotator_out(prediction, references, rule):
    others = [references[:i] + references[i + 1 :] for i in range(len(references))]
    expected = fmean(min(1, rest.count(prediction) / 3) for rest in others)
    assert vqa_score(prediction, references, rule) == pytest.approx(expected)


@given(COLORS, st.lists(COLORS, min_size=1, max_size=4))
def test_up_to_four_references_give_the_share_that_match(prediction, references):
    share = references.count(prediction) / len(references)
    assert vqa_score(prediction, references) == pytest.approx(share)


@pytest.mark.parametrize(
    ("prediction", "references", "official", "legacy", "normalized"),
    [
        ("none", ["none"] + ["1"] * 9, 0.3, 0, 0.3),
        ("Black.", ["black"] * 10, 0, 1, 1),
        (" black\n", ["black"] * 9 + ["black "], 1, 1, 1),
        ("2", ["two"] * 10, 0, 0, 1),
        ("t-shirt", ["t-shirt"] * 10, 1, 0, 1),
        ("t-shirt", ["t-shirt"] * 9 + ["top"], 1, 1, 1),
        ("2", ["Two."], 1, 1, 1),
    ],
)
def test_where_the_rules_differ(prediction, references, official, legacy, normalized):
    scores = [vqa_score(prediction, references, rule) for rule in RULES]
    assert scores == [official, legacy, normalized]


def test_single_references_that_normalise_to_nothing_stay_distinct():
    assert [vqa_score(text, ["A"]) for text in ("a", "", "the", "+")] == [1, 0, 0, 0]


def test_bad_arguments():
    with pytest.raises(CvqaError, match="no reference"):
        vqa_score("red", [])
    with pytest.raises(CvqaError, match=r"'newest'.*official, legacy, normalized"):
        vqa_score("red", ["red"], "newest")
