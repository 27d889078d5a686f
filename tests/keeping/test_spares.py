"""A retired task's archive outlasts routine clean-up."""

import shutil
from pathlib import Path

import pytest

from cvqa.core.errors import CvqaError
from cvqa.core.hashing import folder_digest
from cvqa.pipeline.dvc_file import run_stage
from cvqa.pipeline.params import read_params
from cvqa.pipeline.retirement import retiring, spares
from cvqa.pipeline.tools import dvc, git
from cvqa.storage.archive import Archive
from tests.keeping.support import cvqa

FOLDER = Archive("exist").folder


def commit():
    git(Path(), "add", "--all", check=True)
    identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
    git(Path(), *identity, "commit", "--message", "Retire", check=True)


@pytest.mark.parametrize("released", [1, 2], indirect=True)
def test_a_released_archive_gets_a_spare_and_comes_back_after_git_clean(released, monkeypatch):
    cvqa("upgrade")
    monkeypatch.setattr(spares, "ask_dvc", lambda *words: "")
    git(released, "init", check=True)
    before = folder_digest(FOLDER)
    run_stage("inputs")
    commit()
    git(released, "clean", "-ffdx", check=True)
    assert not FOLDER.exists()
    run_stage("inputs")
    assert folder_digest(FOLDER) == before
    assert "parquet" not in git(released, "ls-files")


def test_a_damaged_archive_never_becomes_the_spare(released):
    git(released, "init", check=True)
    Archive("exist").rows.write_bytes(b"")
    assert not spares.keep_spare(Archive("exist"))
    assert not spares.spares_folder().exists()


def test_retire_refuses_where_there_is_no_place_for_a_spare(project):
    shutil.rmtree(".git")
    with pytest.raises(CvqaError, match="not in Git"):
        retiring.retire("exist")


def test_retire_refuses_an_expert_that_merges_answers(project, monkeypatch):
    monkeypatch.setattr(retiring, "dvc", lambda *words, outcome: None)
    monkeypatch.setattr(retiring, "merged_answers", lambda *given: [["5", "-5"]])
    with pytest.raises(CvqaError, match="cvqa retrain exist"):
        retiring.retire("exist")
    assert (read_params().stream.retired, FOLDER.exists()) == ([], False)


@pytest.mark.slow
def test_an_archive_survives_gc_from_an_older_commit_and_git_clean(project, tmp_path):
    def run(*words):
        dvc(project, *words, outcome="the test fails")

    run("commit", "--force")
    run("remote", "add", "--default", "backup", str(tmp_path / "remote"))
    commit()
    before = folder_digest(retiring.retire("exist").folder)
    commit()
    run("push", f"{FOLDER}.dvc")
    git(project, "switch", "--detach", "HEAD~", check=True)
    assert "retired" not in git(project, "status", "--porcelain")
    run("gc", "--workspace", "--cloud", "--force")
    git(project, "switch", "main", check=True)
    git(project, "clean", "-fdX", check=True)
    assert not FOLDER.exists()
    assert not list((tmp_path / "remote").rglob("*.dir"))
    run("repro", "stream")
    assert folder_digest(FOLDER) == before
    run("push", f"{FOLDER}.dvc")
    shutil.rmtree(FOLDER)
    shutil.rmtree(".dvc/cache")
    run("pull", f"{FOLDER}.dvc")
    assert folder_digest(FOLDER) == before
