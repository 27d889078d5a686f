import shutil
import subprocess
import sys

import pytest
from cvqa.pipeline.project.pipelines import PIPELINES

from cvqa.core.errors import CvqaError
from cvqa.pipeline.create import create_project, update_project
from cvqa.pipeline.dvc_file import run_pipeline
from cvqa.pipeline.params import Params
from cvqa.pipeline.params_file import update_params, updated_params
from cvqa.pipeline.presets import resolve
from cvqa.pipeline.sections import read_yaml
from cvqa.storage.fingerprint import TEMPLATE


@pytest.fixture
def project(tmp_path):
    create_project(tmp_path, resolve(["smoke"], []))
    return tmp_path


def test_the_checkout_runs_the_pipeline_that_projects_get():
    assert (TEMPLATE / "dvc.yaml").read_text() == PIPELINES["continual"].read_text()


def test_a_preset_switches_the_pipeline_and_back(project):
    update_project(project, resolve(["cogr"], []))
    assert "mixture" in read_yaml(project / "dvc.yaml")["stages"]
    assert read_yaml(project / "params.yaml")["mixture"]["experts"] == 8
    update_params(project / "params.yaml", {"pipeline": "continual"})
    with pytest.raises(CvqaError, match="holds the choice stages"):
        run_pipeline(project, last="inputs")
    update_project(project, {}, upgrade=True)
    assert (project / "dvc.yaml").read_text() == PIPELINES["continual"].read_text()


def test_an_upgrade_adds_keys_and_keeps_what_the_user_wrote(project):
    (project / "params.yaml").write_text(
        "stream:\n  tasks: [color]\nrouter:\n  entropy: 0.3  # mine\n"
    )
    (project / "dvc.yaml").write_text(
        "stages:\n  mine:\n    cmd: echo hello\nmetrics: [mine.json]\nvars: [a: 1]\n"
    )
    with pytest.raises(CvqaError, match="Commit it first"):
        update_project(project, {}, upgrade=True)
    identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
    subprocess.run(["git", *identity, "commit", "-qam", "Edit"], cwd=project, check=True)
    update_project(project, {}, upgrade=True)
    assert {"mine", "router"} < read_yaml(project / "dvc.yaml")["stages"].keys()
    assert read_yaml(project / "dvc.yaml")["metrics"][1:] == [
        "reports/comparison.json",
        "mine.json",
    ]
    assert read_yaml(project / "dvc.yaml")["vars"] == [{"a": 1}]
    params = read_yaml(project / "params.yaml")
    assert (params["router"]["buffer"], params["aggregate"]["top_k"]) == (500, 3)
    assert "entropy: 0.3  # mine" in (project / "params.yaml").read_text()


def test_an_emptied_block_takes_its_defaults_and_an_upgrade_fills_it(project):
    path = project / "params.yaml"
    path.write_text("stream:\n  columns:\nstudies:\n# Which experts to ask\nrouter:\nretrain:\n")
    emptied = updated_params(path, {})
    assert (emptied.studies, emptied.router) == (Params().studies, Params().router)
    update_project(project, {}, upgrade=True)
    assert updated_params(path, {}) == emptied
    assert read_yaml(path)["router"]["buffer"] == 500
    with pytest.raises(CvqaError, match="studies: it must hold `key: value` pairs, not 'all'"):
        updated_params(path, {"studies": "all"})


def test_a_task_reaches_its_stage_under_any_shell(smoke_project, tmp_path):
    assert "'" not in read_yaml(PIPELINES["continual"])["stages"]["expert"]["do"]["cmd"]
    # What cmd.exe makes of a dvc.yaml of format 1.
    command = [sys.executable, "-m", "cvqa.stage", "expert", "'color'"]
    copy = shutil.copytree(smoke_project, tmp_path / "copy")
    done = subprocess.run(command, cwd=copy, capture_output=True, text=True)
    assert done.stdout == "color: keep its expert.\n"
