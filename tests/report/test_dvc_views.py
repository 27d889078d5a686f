"""What DVC shows of the results: the workflow's summary, and the accuracy matrix."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cvqa.pipeline.create import WORKFLOW
from cvqa.pipeline.params_file import update_params
from cvqa.pipeline.sections import read_yaml
from cvqa.storage import layout

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def project(smoke_project, tmp_path):
    return shutil.copytree(smoke_project, tmp_path / "project")


def run(project, *command, **environment):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        command, cwd=project, env=os.environ | environment | {"PATH": path}, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def commit(project):
    run(project, "git", "add", "params.yaml", str(layout.METRICS), str(layout.RESULTS))
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
    run(project, "git", *identity, "commit", "--message", "Results")


def job_summary(project):
    """Run the job's last two steps as GitHub's `bash` and `python` shells do."""
    *_, metrics, tables = read_yaml(project / WORKFLOW)["jobs"]["diff"]["steps"]
    summary = project / "summary.md"
    for shell, step in ((["bash", "-eo", "pipefail"], metrics), (["python"], tables)):
        run(project, *shell, "-c", step["run"], BASE="main", GITHUB_STEP_SUMMARY=summary)
    return summary.read_text()


def test_new_projects_get_the_checkouts_workflow(smoke_project):
    assert (smoke_project / WORKFLOW).read_text() == (CHECKOUT / WORKFLOW).read_text()
    assert WORKFLOW in run(smoke_project, "git", "ls-files")


def test_no_workflow_pastes_an_expression_into_a_script():
    jobs = [read_yaml(path)["jobs"] for path in (CHECKOUT / WORKFLOW).parent.glob("*.yml")]
    scripts = [s.get("run", "") for found in jobs for job in found.values() for s in job["steps"]]
    assert len(jobs) >= 2
    assert not any("${{" in script for script in scripts)


def test_the_summary_shows_what_changed_with_headline_metrics_first(project):
    commit(project)
    run(project, "git", "switch", "--create", "experiment")
    metrics = json.loads((project / layout.METRICS).read_text())
    metrics["micro_accuracy"], metrics["confidence"]["brier"] = 98.5, 0.75
    relabelled, removed, _ = metrics["tasks"]
    metrics["tasks"][relabelled]["test_labels"] = "sha256:0"
    metrics["tasks"]["added"] = metrics["tasks"].pop(removed)
    (project / layout.METRICS).write_text(json.dumps(metrics))
    update_params(project / "params.yaml", {"router": {"entropy": 0.625}})
    commit(project)
    visible, folded = job_summary(project).split("<details>")
    assert all(text in visible for text in ("router.entropy", "0.625", "micro_accuracy", "98.5"))
    assert f"**Test labels have changed** in `{relabelled}`, so" in visible
    assert "confidence.brier" not in visible
    assert "confidence.brier" in folded


def test_every_table_of_the_summary_shows_markup_as_text(project):
    markup = "<img src=x>|[a](b)`"
    commit(project)
    run(project, "git", "switch", "--create", "experiment")
    update_params(project / "params.yaml", {"stream": {"columns": {"question": f"{markup}\nb"}}})
    metrics = json.loads((project / layout.METRICS).read_text())
    (project / layout.METRICS).write_text(json.dumps(metrics | {markup: markup}))
    (sweep := project / layout.SWEEPS / "`<img src=x>").mkdir(parents=True)
    (sweep / "means.json").write_text(json.dumps({markup: {markup: 1}}))
    commit(project)
    summary = job_summary(project)
    assert r"| stream.columns.question | - | \<img src=x\>\|\[a\](b)\` b | - |" in summary
    assert summary.count("<img") == summary.count(r"\<img") == 8


def test_the_summary_has_baselines_and_sweeps_with_their_changes(project):
    (sweep := project / layout.SWEEPS / "s").mkdir(parents=True)
    (project / layout.COMPARISON).write_text('{"er": {"micro_accuracy": 50, "ece": 0.1}}')
    run(project, "git", "add", str(layout.COMPARISON))
    commit(project)
    (project / layout.COMPARISON).write_text('{"er": {"micro_accuracy": 51.5, "ece": 0.08}}')
    (sweep / "means.json").write_text('{"a|<b>": {"micro_accuracy": 7, "forgetting": null}}')
    summary = job_summary(project)
    assert "| er | 51.5 (+1.5) | 0.080 (-0.020) |" in summary
    assert r"| a\|\<b\> (new) | 7.0 |  |" in summary


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_the_workflows():
    assert run(CHECKOUT, "actionlint") == ""


def test_the_summary_shows_the_results_if_main_has_no_metrics(project):
    run(project, "git", "switch", "--create", "first-run")
    commit(project)
    summary = job_summary(project)
    assert "No change." in summary
    assert "no metrics to compare with" in summary
    assert "What was forgotten?" in summary


def test_a_failed_diff_is_not_shown_as_no_change(tmp_path):
    steps = read_yaml(CHECKOUT / WORKFLOW)["jobs"]["diff"]["steps"]
    [script] = [step["run"] for step in steps if step.get("shell") == "bash"]
    stand_ins = 'git() { echo reports/metrics.json; }; dvc() { echo {}; [ "$1" = params ]; }\n'
    environment = os.environ | {"BASE": "main", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", stand_ins + script], env=environment)
    assert done.returncode
    _, heading, metrics = (tmp_path / "summary").read_text().partition("## Metrics")
    assert heading
    assert "No change." not in metrics


def test_dvc_draws_the_accuracy_matrix_as_a_heat_map(project):
    target = str(layout.PLOTS / "accuracy_matrix.csv")
    plot = json.loads(run(project, "dvc", "plots", "show", "--show-vega", target))
    assert plot["spec"]["layer"][0]["mark"] == "rect"
    assert len(plot["data"]["values"]) == 6
    assert {"step", "task", "accuracy", "rev"} <= set(plot["data"]["values"][0])
