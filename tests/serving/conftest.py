import shutil
import ssl

import httpx2
import pytest
from typer.testing import CliRunner

import cvqa
from cvqa.storage import layout
from tests.serving.support import held_out, rerouted


@pytest.fixture(scope="session")
def model_folder(smoke_project):
    return smoke_project / layout.MODEL


@pytest.fixture
def model_copy(model_folder, tmp_path):
    return shutil.copytree(model_folder, tmp_path / "moved model")


@pytest.fixture(scope="session")
def model(model_folder):
    return cvqa.load(model_folder, device="cpu")


@pytest.fixture(scope="session")
def pairs(smoke_project):
    return held_out(smoke_project)[1]


@pytest.fixture(scope="session")
def selective_project(smoke_project, tmp_path_factory):
    """Routes on the backbone's feature to two experts of three, and cannot certify its risk."""
    return rerouted(
        smoke_project,
        tmp_path_factory.mktemp("selective") / "project",
        "router.inputs=[fused]",
        "aggregate={top_k: 2, scaling: vector}",
        "abstain.risk=0.01",
    )


@pytest.fixture(scope="session")
def prototype_project(smoke_project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prototype") / "project"
    return rerouted(smoke_project, folder, "router={kind: prototype, inputs: [question, image]}")


@pytest.fixture(scope="session")
def paper_project(tmp_path_factory, private_store):
    """The paper's recipe, on a ViLT that is a folder in the project."""
    from cvqa.backbones.tiny import tiny_folder
    from cvqa.pipeline.create import create_project
    from cvqa.pipeline.dvc_file import run_pipeline
    from cvqa.pipeline.presets import resolve

    folder = tmp_path_factory.mktemp("paper") / "project"
    weights = shutil.copytree(tiny_folder("tiny-vilt"), folder / "weights")
    settings = ["stream.tasks=[exist, color]", "features.question_encoder=tiny-bert"]
    overlay = resolve(["smoke", "paper"], [*settings, "expert.epochs=2", "router.min_steps=10"])
    overlay["backbone"] |= {"name": str(weights), "adapted_layers": "all"}
    create_project(folder, overlay)
    run_pipeline(folder, last="model")
    return folder


@pytest.fixture
def cli():
    """Runs a command in this process. A CvqaError comes out as it is."""
    from cvqa.cli.main import app

    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="module")
def http():
    # An empty context spares reading the system's certificates, which plain HTTP never uses.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with httpx2.Client(timeout=120, trust_env=False, verify=context) as client:
        yield client
