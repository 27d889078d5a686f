"""cvqa installed into a clean environment."""

import json
import os
import subprocess
import sys
import venv

import pytest

from cvqa.pipeline.project.stages import TEMPLATE

pytestmark = pytest.mark.slow


def test_a_wheel_and_a_git_url_both_work_and_an_upgrade_leaves_nothing_stale(tmp_path):
    venv.create(tmp_path / "venv", with_pip=True)
    env = {**os.environ, "PATH": f"{tmp_path / 'venv/bin'}{os.pathsep}{os.environ['PATH']}"}

    def run(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    clone, project = tmp_path / "clone", tmp_path / "x"
    run("git", "clone", TEMPLATE, clone)
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", clone)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    run("pip", "install", "--no-compile", "--constraint", clone / "constraints.txt", wheel)
    run("cvqa", "init", "x", "--preset", "smoke", "--set", "stream.tasks=[exist, color]")
    run("dvc", "repro", cwd=project)
    assert json.loads((project / "reports/metrics.json").read_text())["micro_accuracy"] > 0
    before = (project / "data/routers/color.safetensors").read_bytes()

    with (clone / "cvqa/routing/training.py").open("a") as source:
        source.write("\n_MAX_GRADIENT_NORM = 1e-9\n")
    identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
    run("git", *identity, "commit", "--all", "--message", "Change the router", cwd=clone)
    run("pip", "install", "--force-reinstall", "--no-deps", f"git+{clone.as_uri()}")
    output = run("dvc", "repro", cwd=project)
    assert "Running stage 'expert" not in output
    assert (project / "data/routers/color.safetensors").read_bytes() != before
    run("cvqa", "init", "y", "--preset", "smoke")
    run("dvc", "repro", "stream", cwd=tmp_path / "y")
    assert len(list((tmp_path / "y/data/stream/tasks").iterdir())) == 5
