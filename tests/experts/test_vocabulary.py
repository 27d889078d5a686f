import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvqa.core.errors import CvqaError
from cvqa.experts.vocabulary import UNUSED, Vocabulary, build_vocabulary, merged_answers
from cvqa.metrics.rules import OFFICIAL, PLAIN, SCORING_RULES
from cvqa.migrations.records import upgrade_vocabulary

ANSWERS = st.sampled_from(
    ["2", "two", "Two", "none", "0", "t-shirt", "t shirt", "the dog", "dog", "A"]
)
UNANIMOUS = ANSWERS.map(lambda answer: [answer] * 10)
REFERENCES = st.lists(
    UNANIMOUS | st.lists(ANSWERS, min_size=1, max_size=10), min_size=1, max_size=8
)


def test_spellings_merge_and_rare_answers_are_left_out():
    rows = [["Yes"], ["yes"], ["yes"], ["CT"], ["CT"], ["kidney"]]
    assert build_vocabulary(rows, PLAIN, 2, 10, None).answers == ["yes", "CT"]
    assert build_vocabulary(rows, PLAIN, 1, 10, None).answers == ["yes", "CT", "kidney"]
    assert build_vocabulary(rows, PLAIN, 1, 1, None).answers == ["yes"]
    assert build_vocabulary(rows, PLAIN, 1, 10, ["kidney", "liver"]).answers == ["kidney"]
    with pytest.raises(CvqaError, match="answer_list holds none"):
        build_vocabulary(rows, PLAIN, 1, 10, ["liver"])


@pytest.mark.parametrize("name", SCORING_RULES)
@given(REFERENCES)
def test_merging_spellings_never_turns_a_right_answer_wrong(name, rows):
    rule = SCORING_RULES[name]
    vocabulary = build_vocabulary(rows, rule, 0, 100, None)
    assert vocabulary.answers == build_vocabulary(rows[::-1], rule, 0, 100, None).answers
    for references in rows:
        earned = vocabulary.scores(references, [])
        assert max(earned.values()) == max(rule.score(answer, references) for answer in references)
        for column, answer in enumerate(vocabulary.answers):
            assert earned.get(column, 0) == rule.score(answer, references)


def test_a_proposal_takes_its_vocabulary_column_or_else_its_slot():
    vocabulary = Vocabulary(["Yes", "2"], PLAIN)
    proposals = ["zebra", "yes", "two", "2"]
    assert vocabulary.place(proposals) == [2, 0, 1, UNUSED]
    assert vocabulary.scores(["zebra"], proposals) == {2: 1.0}


def test_columns_follow_the_experts_rule_and_scores_the_rule_of_the_task():
    assert build_vocabulary([["5"], ["-5"]], PLAIN, 0, 9, None).answers == ["-5", "5"]
    released = Vocabulary.from_record(upgrade_vocabulary({"answers": ["5", "104"]}))
    assert released.place(["-5", "99"]) == [0, 3]
    assert released.scores(["-5"], ["-5", "99"], PLAIN) == {3: 0}
    assert released.scores(["100"], ["-5", "99"], SCORING_RULES["relaxed"]) == {1: 1, 3: 1}


def test_a_head_for_several_tasks_keeps_apart_what_any_of_them_does():
    both = Vocabulary(["5", "yes"], OFFICIAL).extended(Vocabulary(["-5", "Yes"], PLAIN))
    assert (both.answers, both.rule.name) == (["5", "yes", "-5"], "plain")
    assert both.shared_with(Vocabulary(["5"], OFFICIAL)) == [True, False, False]


def test_a_stored_expert_is_asked_which_answers_it_merged():
    train = ["5", "5", "-5", "Five", "Yes", "yes", "C", "C++", "0", "none"]
    rows = pa.table(
        {"answers": [[answer] for answer in [*train, "+5"]], "split": ["train"] * 10 + ["test"]}
    )
    old = Vocabulary.from_record(upgrade_vocabulary({"answers": ["5", "yes", "0", "none"]}))
    assert merged_answers(old, rows, PLAIN) == [["5", "-5"]]
    assert merged_answers(old, rows, OFFICIAL) == []
    assert merged_answers(Vocabulary(["5", "yes"], PLAIN), rows, PLAIN) == []
