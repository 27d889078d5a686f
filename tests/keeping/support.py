import json
import shutil

from typer.testing import CliRunner

from cvqa.cli.main import app
from cvqa.core.hashing import folder_digest
from cvqa.pipeline.dvc_file import run_stage
from cvqa.pipeline.sections import read_tasks
from cvqa.storage import layout


def cvqa(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False).stdout


def status():
    return json.loads(cvqa("status", "--json"))


def experts():
    return {path.name: folder_digest(path) for path in layout.EXPERTS.iterdir() if path.is_dir()}


def run_experts():
    """As DVC would at worst: every stage runs, and its expert is deleted first."""
    for stage in ("inputs", "stream", "features"):
        run_stage(stage)
    for task in read_tasks():
        shutil.rmtree(layout.EXPERTS / task, ignore_errors=True)
        run_stage("expert", task)
