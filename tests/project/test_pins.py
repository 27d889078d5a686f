"""A project stays on the hub commit that it first used. The hub here is its cache on disk."""

import shutil

import pytest
from ruamel.yaml import YAML

from cvqa.backbones.tiny import tiny_folder
from cvqa.migrations.projects import upgrade_project
from cvqa.pipeline.dvc_file import run_stage
from cvqa.pipeline.inputs import stage_inputs
from cvqa.pipeline.params import read_params
from cvqa.pipeline.params_file import update_params
from cvqa.pipeline.project import Project
from cvqa.pipeline.sections import PARAMS_FILE, read_yaml
from cvqa.storage import layout
from cvqa.storage.files import write_json, write_text
from cvqa.storage.parquet import read_notes
from tests.jobs.conftest import change, project  # noqa: F401

FIRST, SECOND = "a" * 40, "b" * 40


@pytest.fixture
def publish(project, change, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    change("backbone.name=example/blip", "stream.tasks=[color]")

    def publish_as(commit):
        model = tmp_path / "hub/models--example--blip"
        shutil.copytree(tiny_folder("tiny-blip"), model / "snapshots" / commit)
        write_text(model / "refs/main", commit)

    publish_as(FIRST)
    run_stage("features")
    return publish_as


def test_the_first_run_pins_the_commit_until_another_is_named(publish, change):  # noqa: F811
    assert read_params().pins == {"example/blip": FIRST}
    features = layout.features_file("color").read_bytes()
    publish(SECOND)
    shutil.rmtree(layout.FEATURES)
    run_stage("features")
    assert layout.features_file("color").read_bytes() == features
    change(f"backbone.revision={SECOND}")
    run_stage("features")
    assert read_notes(layout.features_file("color"))["revision"] == SECOND


def test_an_older_project_without_pins_stays_on_the_commit_of_its_tables(publish):
    values = read_yaml(PARAMS_FILE)
    del values["format"], values["pins"], values["expert"]["kind"]
    ran = {"params": {"params.yaml": {"backbone": values["backbone"]}}}
    write_json(layout.LOCK, {"stages": {"features": ran}})
    publish(SECOND)
    for pins, expected in ((None, FIRST), ({"example/blip": SECOND}, SECOND)):
        YAML().dump(values | {"pins": pins}, PARAMS_FILE)
        upgrade_project()
        assert Project().weights().revision == expected


def test_an_edited_pin_reruns_the_features(publish):
    publish(SECOND)
    before = stage_inputs(Project())["features"]
    update_params(PARAMS_FILE, {"pins": {"example/blip": SECOND}})
    assert stage_inputs(Project())["features"] != before
