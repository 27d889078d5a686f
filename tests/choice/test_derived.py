from collections import Counter

import pytest

from cvqa.choice.derived import AnswerPool, main_answer
from cvqa.data.params import ScenesParams
from tests.choice.published_sets import answers, build
from tests.data.samples import write_table


def test_draws_follow_frequency_without_replacement():
    pool = AnswerPool(["a"] * 3 + ["barred"] * 990 + ["c"] * 2 + ["d"])
    draws = Counter("".join(pool.draw(2, ["Barred."], str(seed))) for seed in range(6000))
    # First in proportion to 3 : 2 : 1, then in proportion among the two that are left.
    expected = {"ac": 1 / 3, "ad": 1 / 6, "ca": 1 / 4, "cd": 1 / 12, "da": 1 / 10, "dc": 1 / 15}
    assert {pair: uses / 6000 for pair, uses in draws.items()} == pytest.approx(expected, abs=0.02)


def test_spellings_of_one_answer_are_one_option():
    pool = AnswerPool(["two", "2", "2", "Red", "Red", "red."])
    assert sorted(pool.draw(9, [], "seed")) == ["2", "Red"]
    assert (pool.respell("red"), pool.respell("two")) == ("Red", "two")
    assert main_answer(["3", "3", "two", "2", "2"]) == "2"


def test_answers_that_differ_in_sign_are_offered_against_each_other():
    pool = AnswerPool(["5", "-5", "<5", "B+", "B-", "t-shirt", "t shirt"])
    assert sorted(pool.draw(9, ["5", "B+", "t-shirt"], "seed")) == ["-5", "<5", "B-"]


def table():
    rows = []
    for n in range(30):
        split = "train" if n < 20 else ("val", "test")[n % 2]
        count = str(n % 6) if split == "train" else f"9{n}"
        for kind, given in (("count", f"{count}|{count}|three"), ("polar", ("yes", "no")[n % 2])):
            rows.append(
                {"image": f"{n}.png", "question": f"{kind} {n}?", "answers": given}
                | {"task": "all", "question_type": kind, "split": split}
            )
    return rows


def test_distractors_are_wrong_training_answers_of_the_same_type(tmp_path):
    rows, _ = build(write_table(tmp_path / "in", table()), tmp_path / "out")
    assert len(rows) == 60
    assert (answers(rows)["count 4?"], answers(rows)["count 25?"]) == ("4", "925")
    for row in rows:
        wrong = set(row["options"]) - {row["options"][row["answer"]]}
        if row["question"].startswith("polar"):
            assert sorted(row["options"]) == ["no", "yes"]
        else:
            assert len(wrong) == 3
            assert wrong <= set("01245")
    assert {row["answer"] for row in rows} == {0, 1, 2, 3}


def test_a_row_that_accepts_every_answer_is_left_out_and_a_new_type_borrows(tmp_path):
    rows = table()
    rows[-1]["answers"] = "yes|no"
    rows[-2]["question_type"] = "unseen"
    rows, summary = build(write_table(tmp_path / "in", rows), tmp_path / "out")
    assert summary["left_out"] == {"no wrong answer to offer as an option": 1}
    assert answers(rows)["count 29?"] == "929"


def test_options_depend_on_the_seed_but_not_on_held_out_rows_or_the_sample(tmp_path):
    def options(rows, **values):
        found, _ = build(write_table(tmp_path / "in", rows), tmp_path / "out", **values)
        return {row["id"]: row["options"] for row in found}

    whole = options(table())
    assert options(table()[-5::-1], train_questions=5).items() < whole.items()
    assert options(table(), seed=1) != whole
    assert max(map(len, options(table(), options=3).values())) == 3


def test_a_test_only_set_counts_its_own_answers_and_scenes_train(tmp_path):
    mine = {"data": str(write_table(tmp_path / "in", table())), "use": "test"}
    stream = {"scenes": ScenesParams(images=20, size=16)}
    rows, summary = build(None, tmp_path / "out", stream, sets={"mine": mine}, options=99)
    assert summary["sets"]["scenes"]["generated"]
    assert summary["sets"]["mine"] == {
        **{"format": "table", "derived": True, "generated": False, "vqa_v2": False},
        **{"train": 0, "val": 0, "test": 60},
    }
    assert "929" in next(row["options"] for row in rows if row["question"] == "count 0?")
