import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvqa.core.errors import CvqaError
from cvqa.experts.vocabulary import UNUSED, Vocabulary, build_vocabulary
from cvqa.metrics.accuracy import vqa_score

ANSWERS = st.sampled_from(
    ["2", "two", "Two", "none", "0", "t-shirt", "t shirt", "the dog", "dog", "A"]
)
UNANIMOUS = ANSWERS.map(lambda answer: [answer] * 10)
REFERENCES = st.lists(
    UNANIMOUS | st.lists(ANSWERS, min_size=1, max_size=10), min_size=1, max_size=8
)


def test_spellings_merge_and_rare_answers_are_left_out():
    rows = [["Yes"], ["yes"], ["yes"], ["CT"], ["CT"], ["kidney"]]
    assert build_vocabulary(rows, 2, 10, None).answers == ["yes", "CT"]
    assert build_vocabulary(rows, 1, 10, None).answers == ["yes", "CT", "kidney"]
    assert build_vocabulary(rows, 1, 1, None).answers == ["yes"]
    assert build_vocabulary(rows, 1, 10, ["kidney", "liver"]).answers == ["kidney"]
    with pytest.raises(CvqaError, match="answer_list holds none"):
        build_vocabulary(rows, 1, 10, ["liver"])


@given(REFERENCES)
def test_merging_spellings_never_turns_a_right_answer_wrong(rows):
    vocabulary = build_vocabulary(rows, 0, 100, None)
    assert vocabulary.answers == build_vocabulary(rows[::-1], 0, 100, None).answers
    for references in rows:
        earned = vocabulary.scores(references, [])
        assert max(earned.values()) == max(vqa_score(answer, references) for answer in references)
        for column, answer in enumerate(vocabulary.answers):
            assert earned.get(column, 0) == vqa_score(answer, references)


def test_a_proposal_takes_its_vocabulary_column_or_else_its_slot():
    vocabulary = Vocabulary(["Yes", "2"])
    proposals = ["zebra", "yes", "two", "2"]
    assert vocabulary.place(proposals) == [2, 0, 1, UNUSED]
    assert vocabulary.scores(["zebra"], proposals) == {2: 1.0}
