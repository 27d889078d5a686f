import subprocess
from pathlib import Path

import pyarrow as pa

from cvqa.data.rows import label_digest
from cvqa.pipeline.checks import warn_of_changed_labels
from cvqa.storage.files import write_json

ROWS = [
    {"id": "1", "image": "a", "question": "Why?", "answers": ["x", "y"], "answer": "x"},
    {"id": "2", "image": "b", "question": "Why?", "answers": ["y"], "answer": "x"},
]


def digest_of(rows):
    return label_digest(pa.Table.from_pylist(rows), [row["answers"] for row in rows])


def test_the_digest_follows_the_test_labels_and_nothing_else():
    first, second = ROWS
    same = [second, first | {"id": "9", "answers": ["y", "x"], "answer": "z"}]
    assert digest_of(same) == digest_of(ROWS)
    edits = [{"answers": ["x"]}, {"answers": ["y", "y"]}, {"image": "c"}, {"question": "How?"}]
    others = [[first], *([first, second | edit] for edit in edits)]
    assert len({digest_of(rows) for rows in [ROWS, *others]}) == 6


def test_only_tasks_committed_with_other_labels_have_changed(tmp_path, monkeypatch, capsys):
    def git(*words):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
        subprocess.run(["git", *identity, *words], cwd=tmp_path, check=True, capture_output=True)

    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    file = Path("reports/metrics.json")
    now = {"tasks": {task: {"test_labels": "2"} for task in ("same", "edited", "older", "new")}}
    git("init")
    warn_of_changed_labels(now, "tasks", file)
    assert not capsys.readouterr().err
    before = {"same": {"test_labels": "2"}, "edited": {"test_labels": "1"}, "older": {}}
    write_json(file, {"tasks": before})
    git("add", ".")
    git("commit", "--message", "Results")
    warn_of_changed_labels(now, "tasks", file)
    assert "since the last commit, in edited. " in capsys.readouterr().err
