"""Which data an old commit reads."""

import shutil

import pytest

from cvqa.data.params import ScenesParams
from cvqa.data.scenes.generate import write_scenes
from cvqa.pipeline.sections import read_yaml
from tests.pipeline.support import Project


def two_commits(tmp_path, *options):
    """A project at the tag `old`, after which its data lost some rows."""
    table = write_scenes(ScenesParams(images=30, size=32), tmp_path / "mine")
    (tmp_path / "project").mkdir()
    project = Project(tmp_path / "project", tmp_path / "store")
    project.run("cvqa", "init", ".", "--preset", "smoke", "--data", str(table), *options)
    assert ("not versioned" in project.output) == (not options)
    table = project.root / read_yaml(project.root / "params.yaml")["stream"]["data"]
    if options:
        shutil.rmtree(tmp_path / "mine")
    rows = []
    for tag in ("old", "new"):
        project.repro("stream")
        rows.append(project.hashes("data/stream/tasks/*"))
        project.run("git", "add", "--all")
        project.run("git", "commit", "--message", tag)
        project.run("git", "tag", tag)
        if tag == "old":
            table.write_text("".join(table.read_text().splitlines(True)[9:]))
    assert rows[0] != rows[1]
    project.run("git", "checkout", "old")
    project.run("dvc", "checkout", "--allow-missing")
    return project, rows[0]


@pytest.mark.slow
def test_copied_data_returns_with_its_commit(tmp_path):
    project, rows = two_commits(tmp_path, "--copy-data")
    project.run("dvc", "exp", "run", "--temp", "--force", "stream")
    project.repro("--force", "stream")
    assert project.hashes("data/stream/tasks/*") == rows


@pytest.mark.slow
def test_an_old_commit_refuses_todays_data_from_outside(tmp_path):
    project, rows = two_commits(tmp_path)
    project.run("dvc", "repro", "stream", fails=True)
    assert "the data has changed since this commit" in project.output
    project.run("dvc", "freeze", "stream")
    project.repro("features")
    assert project.hashes("data/stream/tasks/*") == rows
