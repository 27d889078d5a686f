import pytest

from cvqa.pipeline.create import create_project
from cvqa.pipeline.dvc_file import run_pipeline
from cvqa.pipeline.presets import resolve


@pytest.fixture(scope="session")
def choice_project(tmp_path_factory, private_store):
    """A finished multiple-choice smoke project, run without DVC. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("choice") / "project"
    settings = ["mixture={hidden: 16, epochs: 4, min_steps: 0, learning_rate: 0.003}"]
    create_project(folder, resolve(["smoke", "cogr"], settings))
    run_pipeline(folder)
    return folder
