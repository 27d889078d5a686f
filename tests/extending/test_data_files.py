"""The files that a user's class reads are part of it."""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import cvqa
from cvqa.core.errors import CvqaError
from cvqa.core.hashing import digest
from cvqa.core.plugins import code_from, source_hash
from cvqa.metrics.own_rules import full_name, open_scorer
from cvqa.pipeline.dvc_file import run_pipeline
from cvqa.pipeline.own_code import own_data_files, own_digests
from cvqa.pipeline.params import Params
from cvqa.pipeline.params_file import update_params
from cvqa.pipeline.presets import nested
from cvqa.serving.manifest import read_manifest, seal
from cvqa.storage import layout
from tests.extending.support import copy_files
from tests.serving.support import held_out

NAME = "rule.py:Rule"
RULE = """
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cvqa.extend import Scorer

TOP = {top}

@cache
def lazily():
    return Path(__file__).with_name("tables").joinpath("credit.txt").read_text()

@dataclass
class Rule(Scorer):
    table: str = "credit"

    def __post_init__(self):
        self.made = {made}

    def score(self, answer, references):
        return 1.0 if answer in references else float({used})
"""
READ = 'open("tables/credit.txt").read()'
WAYS = {
    "on import": {"top": READ, "used": "TOP"},
    "by a setting": {"made": 'Path(f"tables/{self.table}.txt").read_text()', "used": "self.made"},
    "on first use": {"used": "lazily()"},
    "on each use": {"used": READ},
}


def write_rule(folder, top="0", made="0", used="0"):
    (folder / "rule.py").write_text(RULE.format(top=top, made=made, used=used))
    (folder / "tables").mkdir(exist_ok=True)
    (folder / "tables/credit.txt").write_text("0.25")


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("way", WAYS)
def test_a_rule_follows_the_file_that_it_reads(here, way):
    write_rule(here, **WAYS[way])
    before = full_name(NAME, {})
    assert open_scorer(before).score("a", ["b"]) == 0.25
    Path("tables/other.txt").write_text("0.75")
    assert full_name(NAME, {}) == before
    Path("tables/credit.txt").write_text("0.5")
    assert open_scorer(before).score("a", ["b"]) == 0.5
    assert full_name(NAME, {}) != before


def test_a_class_that_reads_no_data_is_named_by_its_source_alone(here):
    Path(".env").write_text("KEY=1")
    write_rule(here, top='open(".env").read()', made='open("log.txt", "a").write("made")')
    expected = digest({"rule.py": source_hash(here / "rule.py")})[:8]
    assert {full_name(NAME, {})[-8:] for _ in range(2)} == {expected}


def test_a_read_that_would_go_stale_is_refused(here):
    write_rule(here, used=f'{READ} if answer == "rare" else 0')
    with pytest.raises(CvqaError, match=r"reads tables.credit\.txt only once it is at work"):
        open_scorer(full_name(NAME, {})).score("rare", ["b"])


def test_a_file_of_the_working_directory_never_stands_in(here):
    (root := here / "code").mkdir()
    write_rule(root, used=READ), write_rule(here)
    with code_from(root), pytest.raises(CvqaError, match="from the working directory"):
        open_scorer(full_name(NAME, {})).score("a", ["b"])


@pytest.mark.parametrize(
    ("key", "name", "role"),
    [
        ("router.kind", "neighbours.py:Neighbours", "router"),
        ("aggregate.pooling", "pooling.py:Product", "pooling"),
    ],
)
def test_routers_and_pooling_rules_follow_their_files_too(here, key, name, role):
    copy_files(here), write_rule(here)
    with Path(name.partition(":")[0]).open("a") as file:
        file.write(f"\n    def __post_init__(self):\n        {READ}\n")
    before = own_digests(params := Params(**nested({key: name})))
    Path("tables/credit.txt").write_text("0.5")
    assert own_digests(params)[role] != before[role]
    assert own_data_files(params) == [Path("tables/credit.txt")]


def test_the_file_travels_with_the_model_and_is_named_if_missing(smoke_project, here):
    write_rule(project := shutil.copytree(smoke_project, here / "project"), **WAYS["by a setting"])
    update_params(project / "params.yaml", nested({"stream.scoring": {"count": NAME}}))
    run_pipeline(project, last="model")
    model = shutil.copytree(project / layout.MODEL, here / "model")
    _, pairs = held_out(project)
    answer = cvqa.load(model, trust_code=True).ask(*pairs[0]).answer

    # As an older release saved it.
    shutil.rmtree((older := shutil.copytree(model, here / "older")) / "code/tables")
    seal(older, read_manifest(model))
    with pytest.raises(CvqaError, match=r"tables.credit\.txt is missing"):
        cvqa.load(older, trust_code=True)
    with chdir(project):
        assert cvqa.load(older, trust_code=True).ask(*pairs[0]).answer == answer
