import shutil

import pytest

from cvqa.pipeline.params_file import update_params
from cvqa.pipeline.presets import resolve


@pytest.fixture
def project(smoke_project, tmp_path, monkeypatch):
    """A copy of the smoke project as the working directory, with an empty store."""
    monkeypatch.setenv("CVQA_CACHE", str(tmp_path / "store"))
    monkeypatch.chdir(shutil.copytree(smoke_project, tmp_path / "project"))
    return tmp_path / "project"


@pytest.fixture
def change(project):
    return lambda *settings: update_params(project / "params.yaml", resolve([], list(settings)))
