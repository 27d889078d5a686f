import csv
import io
import json
import shutil
from dataclasses import replace

import pytest

from cvqa import CvqaError
from cvqa.analysis.scoring.score import score_files
from cvqa.data.parsing.questions import QuestionRow
from cvqa.serving.question_files import answer_file
from cvqa.serving.result_files import write_challenge, write_csv
from tests.serving.support import ANSWER


@pytest.fixture
def folder(tmp_path, pairs):
    shutil.copy(pairs[0][0], tmp_path / "a.png")
    (tmp_path / "half.png").write_bytes(pairs[0][0].read_bytes()[:60])
    rows = ["1,a.png,What color?", "2,absent.png,Why?", "3,half.png,Why?", "4,a.png,How many?"]
    (tmp_path / "ask.csv").write_text("\n".join(["id,image,question", *rows]))
    return tmp_path


def never():
    pytest.fail("the model was loaded")


def test_one_question(cli, model, model_folder, pairs):
    expected = model.ask(*pairs[0])
    lines = cli("predict", model_folder, *pairs[0], "--device", "cpu").stdout.splitlines()
    assert lines[:2] == [
        f"Answer        {expected.answer}",
        f"Confidence    {expected.confidence:.1%}",
    ]


@pytest.mark.parametrize(
    "words", [[], ["a.png"], ["--questions", "a.csv"], ["a.png", "Why?", "--output", "b.csv"]]
)
def test_half_a_request_is_refused(cli, words):
    with pytest.raises(CvqaError, match="give either IMAGE and QUESTION, or --questions"):
        cli("predict", "model", *words)


def test_bad_rows_are_reported_and_lose_nothing_else(cli, model, model_folder, folder):
    source, output = folder / "ask.csv", folder / "new/answers.jsonl"
    source.write_text(source.read_text().replace("question", "Frage"))
    options = ["--questions", source, "--output", output, "--column", "question=Frage", "--json"]
    done = cli("predict", model_folder, *options)
    assert done.exit_code == 1
    assert json.loads(done.stdout) == {
        "answered": 2,
        "abstained": 0,
        "unfamiliar": 0,
        "truncated": 0,
        "failed": 2,
    }
    first, absent, half, last = map(json.loads, output.read_text().splitlines())
    for row in (first, last):
        assert row["answer"] == model.ask(folder / "a.png", row["question"]).answer
    assert absent["error"].startswith(f"{source}, row 3: image 'absent.png' is not in")
    assert half["error"].startswith(f"{source}, row 4: {folder / 'half.png'}: ")
    assert half["answer"] is None
    assert all(row["error"] in done.stderr for row in (absent, half))


def test_a_challenge_file_has_each_id_once_and_can_be_scored(model, folder):
    with (folder / "ask.csv").open("a") as file:
        file.write("\n1,a.png,Again?\n,a.png,Nameless?\nTotal")
    results = answer_file(lambda: model, folder / "ask.csv", folder / "out.json")
    assert "row 6: id '1' is also in row 2" in results[4][0].problem
    assert "row 7: has no id" in results[5][0].problem
    answers = [results[0][1].answer, "", "", results[3][1].answer]
    expected = [{"question_id": n, "answer": a} for n, a in enumerate(answers, start=1)]
    assert json.loads((folder / "out.json").read_bytes()) == expected
    truth = [{**entry, "answer": entry["answer"] or "x"} for entry in expected]
    (folder / "truth.json").write_text(json.dumps(truth))
    assert score_files(folder / "out.json", folder / "truth.json", "official")["accuracy"] == 50


@pytest.mark.parametrize(
    ("ids", "keys"),
    [
        ([0, "b"], [{"question_id": 0}, {"question_id": "b"}]),
        (["007", "8"], [{"question_id": "007"}, {"question_id": "8"}]),
        ([None, None], [{"image": "0.jpg"}, {"image": "1.jpg"}]),
    ],
)
def test_the_challenge_format_keeps_ids_and_guesses_for_abstentions(ids, keys):
    file = io.StringIO()
    asked = [QuestionRow(row, name, image_name=f"{row}.jpg") for row, name in enumerate(ids)]
    write_challenge(file, [(question, ANSWER) for question in asked])
    assert json.loads(file.getvalue()) == [{**key, "answer": "=1+1"} for key in keys]


def test_no_csv_cell_is_a_formula():
    file = io.StringIO(newline="")
    question = QuestionRow(2, "@id", image_name="-a.png", question='\t+1,"x"\nWhy?')
    write_csv(file, [(question, ANSWER), (QuestionRow(3), replace(ANSWER, answer="-5"))])
    first, second = csv.DictReader(io.StringIO(file.getvalue().lstrip("\ufeff"), newline=""))
    texts = [first[key] for key in ("question_id", "image", "question", "answer")]
    assert texts == ["'@id", "'-a.png", '\'\t+1,"x"\nWhy?', "'=1+1"]
    assert (second["answer"], second["confidence"], second["abstained"]) == ("-5", "0.5", "true")
    assert json.loads(first["alternatives"]) == [{"answer": "café", "confidence": 0.25}]


@pytest.mark.parametrize(
    ("text", "output", "message"),
    [
        ("image,question\na.png,Why?", "out.txt", "must end in"),
        ("image,question\na.png,Why?", "ask.csv", "holds the questions"),
        ("image,question\na.png,Why?\na.png,How?", "out.json", "has no question ids"),
        ("image,question\nb.png,Why?", "out.csv", "no row can be answered.*row 2"),
        ("image,question\n", "out.csv", "ask.csv"),
    ],
)
def test_what_must_fail_does_so_before_the_model_loads(folder, text, output, message):
    (folder / "ask.csv").write_text(text)
    with pytest.raises(CvqaError, match=message):
        answer_file(never, folder / "ask.csv", folder / output)


def test_an_interrupted_run_leaves_the_old_answers(folder):
    def interrupt():
        raise KeyboardInterrupt

    (folder / "out.csv").write_text("old")
    before = sorted(folder.iterdir())
    with pytest.raises(KeyboardInterrupt):
        answer_file(interrupt, folder / "ask.csv", folder / "out.csv")
    assert (sorted(folder.iterdir()), (folder / "out.csv").read_text()) == (before, "old")
