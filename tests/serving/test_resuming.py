"""`cvqa predict --questions`, stopped and started again."""

import json
from dataclasses import replace

import pytest

from cvqa import CvqaError
from cvqa.serving.question_files import answer_file
from tests.serving.support import ANSWER, stub_model


def model(stop_at=None, digest="one"):
    def answer(question):
        if question == stop_at:
            raise KeyboardInterrupt
        return replace(ANSWER, answer=question, model=digest)

    return stub_model(answer, digest=digest)


@pytest.fixture
def files(tmp_path):
    """Stopped in the second batch, in the middle of a line."""
    (tmp_path / "a.png").write_bytes(b"x")
    source, output = tmp_path / "asked.csv", tmp_path / "out" / "answers.jsonl"
    source.write_text("image,question\n" + "".join(f"a.png,q{n}\n" for n in range(40)))
    with pytest.raises(KeyboardInterrupt):
        answer_file(lambda: model("q35"), source, output)
    [journal] = output.parent.iterdir()
    journal.write_bytes(journal.read_bytes()[:-9])
    return source, output


def test_only_the_rest_is_answered_and_the_file_is_the_same(files, tmp_path):
    source, output = files
    again = model()
    answer_file(lambda: again, source, output)
    assert again.passes == [tuple(f"q{n}" for n in range(31, 40))]
    assert list(output.parent.iterdir()) == [output]
    answer_file(model, source, tmp_path / "whole.jsonl")
    assert output.read_bytes() == (tmp_path / "whole.jsonl").read_bytes()
    assert json.loads(output.read_text().splitlines()[0])["answer"] == "q0"


@pytest.mark.parametrize("changed", ["model", "threshold", "image"])
def test_nothing_stale_is_taken_up(files, tmp_path, changed):
    again = model(digest="two" if changed == "model" else "one")
    if changed == "image":
        (tmp_path / "a.png").write_bytes(b"y")
    answer_file(lambda: again, *files, threshold=0.5 if changed == "threshold" else None)
    assert sum(map(len, again.passes)) == 40


def test_a_run_that_answered_nothing_leaves_nothing(files, tmp_path):
    def load():
        raise CvqaError("no model")

    with pytest.raises(CvqaError):
        answer_file(load, files[0], tmp_path / "other" / "answers.csv")
    assert not any((tmp_path / "other").iterdir())
