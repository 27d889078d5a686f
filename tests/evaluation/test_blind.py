import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.feature_extraction.text import TfidfVectorizer

from cvqa.analysis.evaluation.blind import Blind, blind_answers
from cvqa.metrics.rules import PLAIN
from cvqa.storage import layout
from cvqa.storage.parquet import read_notes, read_table, write_table

QUESTIONS = ["What colour is it?"] * 3 + ["How many?"] * 3 + ["Что это?"]
ANSWERS = [["red"], ["red"], ["blue"], ["2"], ["2"], ["3"], ["кот"]]


def test_it_gives_the_usual_answer_to_such_a_question_in_any_script():
    blind = Blind(QUESTIONS, ANSWERS, PLAIN)
    asked = ["what colour is the door", "How many doors?", "Что это?", "How many?"]
    assert blind.answer(asked, [None, None, None, ["7", "3"]]) == ["red", "2", "кот", "3"]


def test_its_scores_are_those_of_the_normal_equations():
    terms = TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2)).fit_transform(QUESTIONS)
    terms, is_red = terms.toarray(), np.array([own == ["red"] for own in ANSWERS], float)
    weights = np.linalg.solve(terms.T @ terms + np.eye(terms.shape[1]), terms.T @ (is_red - 2 / 7))
    found = Blind(QUESTIONS, ANSWERS, PLAIN).expected_scores(QUESTIONS)
    np.testing.assert_allclose(found[:, found[0].argmax()], terms @ weights + 2 / 7, atol=1e-6)


def test_a_task_with_one_answer_and_questions_of_one_mark():
    assert Blind(["?", "?"], [["yes"], ["yes"]], PLAIN).answer(["Why?"], [None]) == ["yes"]


def test_it_learns_from_no_held_out_answer(smoke_project, tmp_path):
    rows = read_table(path := smoke_project / layout.task_file("color"))
    splits, answers = rows["split"].to_pylist(), rows["answers"].to_pylist()
    spoiled = [own if s == "train" else ["mauve"] for s, own in zip(splits, answers, strict=True)]
    rows = rows.set_column(rows.column_names.index("answers"), "answers", pa.array(spoiled))
    write_table(tmp_path / "color.parquet", rows, scoring=read_notes(path)["scoring"])
    reported = pd.read_parquet(smoke_project / layout.PREDICTIONS).query("task == 'color'")
    assert blind_answers(tmp_path / "color.parquet") == dict(
        reported[["id", "blind_answer"]].values
    )
