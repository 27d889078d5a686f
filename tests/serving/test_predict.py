import csv
import io
import json
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

import cvqa
from cvqa import CvqaError
from cvqa.analysis.scoring.score import score_files
from cvqa.data.parsing.questions import QuestionRow
from cvqa.serving.question_files import answer_file
from cvqa.serving.result_files import write_challenge, write_csv
from tests.serving.support import ANSWER, stub_model


@pytest.fixture
def folder(tmp_path, pairs):
    shutil.copy(pairs[0][0], tmp_path / "a.png")
    (tmp_path / "half.png").write_bytes(pairs[0][0].read_bytes()[:60])
    rows = ["1,a.png,What color?", "2,absent.png,Why?", "3,half.png,Why?", "4,a.png,How many?"]
    (tmp_path / "ask.csv").write_text("\n".join(["id,image,question", *rows]))
    return tmp_path


def never():
    pytest.fail("the model was loaded")


def test_the_version(cli):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert cvqa.__version__ == project["version"]
    assert cli("--version").stdout == f"cvqa {project['version']}\n"


def test_one_question(cli, model, model_folder, pairs):
    expected = model.ask(*pairs[0])
    done = cli("predict", model_folder, *pairs[0], "--device", "cpu", "--threshold", 0)
    assert done.stdout.splitlines()[:2] == [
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
    done = cli("predict", model_folder, *options, "--threshold", 0)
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


def test_a_model_that_learned_no_options_obeys_those_of_a_file(cli, model, model_folder, folder):
    source, output = folder / "ask.csv", folder / "out.jsonl"
    source.write_text("image,question,A,B\na.png,Why?,teal,mauve\na.png,Why?,,\na.png,Why?,teal,")
    chosen, free, lone = answer_file(lambda: model, source, output)
    assert chosen[1] == model.ask(folder / "a.png", "Why?", ["teal", "mauve"])
    assert free[1] == model.ask(folder / "a.png", "Why?")
    assert "row 4: has only one option" in lone[0].problem
    cli("predict", model_folder, "--questions", source, "--output", output, "--column", "options=")
    answers = [json.loads(line)["answer"] for line in output.read_text().splitlines()]
    assert answers == [free[1].answer] * 3


def test_a_json_file_and_the_counts_tell_guesses_from_answers(cli, folder, monkeypatch):
    model = stub_model(lambda question: replace(ANSWER, abstained=question == "Why?"))
    monkeypatch.setattr("cvqa.serving.model.load", lambda *path, **options: model)
    (source := folder / "ask.csv").write_text("id,image,question\n1,a.png,Why?\n2,a.png,How?")
    words = "predict", "model", "--questions", source, "--output", (output := folder / "out.json")
    counts = json.loads(cli(*words, "--json").stdout)
    assert (counts["answered"], counts["abstained"]) == (1, 1)
    assert [entry.get("abstained") for entry in json.loads(output.read_text())] == [True, None]
    cli(*words, "--format", "vqa")
    assert json.loads(output.read_text()) == [{"question_id": n, "answer": "=1+1"} for n in (1, 2)]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.json"])
def test_only_an_earlier_runs_answers_are_replaced(folder, name):
    source, output = folder / "ask.csv", folder / name
    output.touch()
    for text in ('a "first"', "second"):
        model = stub_model(lambda _, text=text: replace(ANSWER, answer=text))
        answer_file(lambda model=model: model, source, output)
    assert "second" in output.read_text("utf-8")
    output.unlink()
    for own in (folder / f"{name}.unfinished", output):
        own.write_text(labels := '[{"question_id": 1, "answer": "red"}]')
        with pytest.raises(CvqaError, match="did not write it"):
            answer_file(never, source, output)
        assert own.read_text() == labels


def test_a_challenge_file_has_each_id_once_and_can_be_scored(model, folder):
    with (folder / "ask.csv").open("a") as file:
        file.write("\n1,a.png,Again?\n,a.png,Nameless?\nTotal")
    results = answer_file(lambda: model, folder / "ask.csv", folder / "out.json", "vqa")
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

    answer_file(stub_model, folder / "ask.csv", folder / "out.csv")
    before = sorted(folder.iterdir()), (folder / "out.csv").read_bytes()
    with pytest.raises(KeyboardInterrupt):
        answer_file(interrupt, folder / "ask.csv", folder / "out.csv")
    assert (sorted(folder.iterdir()), (folder / "out.csv").read_bytes()) == before
