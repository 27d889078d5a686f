"""The studies and their report, on the smoke project."""

import csv
import json
import shlex
import shutil
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
from dvc.utils.hydra import apply_overrides

from cvqa.analysis.params import StudyParams
from cvqa.analysis.studies import runs
from cvqa.analysis.studies.plans import PLANS
from cvqa.analysis.studies.results import PROJECT, STUDIES_FILE, StudyResults
from cvqa.analysis.studies.runs import RouterVariant
from cvqa.analysis.studies.suite import run_studies
from cvqa.pipeline.dvc_file import run_pipeline
from cvqa.pipeline.params_file import update_params
from cvqa.routing.params import AggregateParams, RouterParams
from cvqa.routing.tables import Tables
from cvqa.storage import layout

TASKS = ["exist", "color", "count"]
METRICS = ("micro_accuracy", "macro_accuracy", "forgetting", "ece", "router_entropy")
# An import of either library fails in this process, as they are marked absent.
WITHOUT_BACKBONES = """
import pathlib, sys
sys.modules.update(transformers=None, peft=None)
from cvqa.pipeline.dvc_file import run_pipeline
run_pipeline(pathlib.Path(), "studies", "report")
"""


@pytest.fixture(scope="module")
def studied(smoke_project, tmp_path_factory):
    """Every study and the report, made by a process that cannot load a backbone or an expert."""
    project = shutil.copytree(smoke_project, tmp_path_factory.mktemp("studied") / "project")
    shutil.rmtree(project / layout.EXPERTS)
    studies = {"run": "all", "seeds": 1, "orders": 2, "entropies": [0.0], "buffers": [0, 900, 999]}
    update_params(
        project / "params.yaml", {"studies": studies, "report": {"figure_formats": ["svg"]}}
    )
    subprocess.run([sys.executable, "-c", WITHOUT_BACKBONES], cwd=project, check=True)
    return project


@pytest.fixture(scope="module")
def results(studied):
    return StudyResults.read(studied / STUDIES_FILE)


def read_metrics(project):
    return json.loads((project / layout.METRICS).read_text())


def rows_of(results, study, task=None):
    return {row.label: row for row in results.comparisons[study].rows if row.task == task}


def test_all_studies_reach_the_report_without_a_backbone(studied, results):
    assert set(results.comparisons) == set(PLANS)
    assert len(results.claims) == 5
    page = (studied / "reports/index.html").read_text()
    for name in PLANS:
        assert f'id="study_{name}"' in page
        assert f'id="study_{name}_differences"' in page
    assert "Utility beats task-ID routing" in (studied / layout.RESULTS).read_text()
    assert (studied / "reports/figures/sweep_buffer.svg").is_file()


def test_studies_are_off_by_default(smoke_project):
    assert StudyResults.read(smoke_project / STUDIES_FILE) == StudyResults()


def test_the_projects_row_is_the_pipelines_result(studied, results):
    row, metrics = rows_of(results, "routers")[PROJECT], read_metrics(studied)
    assert row.settings == {}
    raw = metrics["confidence"]["ece_before_calibrator"]
    assert metrics["ece"] != raw
    metrics["ece"] = raw
    for name, found in row.metrics.items():
        assert found.runs[0] == pytest.approx(metrics[name], abs=2e-4)


@pytest.mark.parametrize(
    ("study", "label"), [("routers", "Autoencoder"), ("scaling", "Utility, pooled, scaled")]
)
def test_the_printed_settings_repeat_a_row(studied, results, tmp_path, study, label):
    with (studied / "reports/tables/study_settings.csv").open() as file:
        lines = {(line["Study"], line["Row"]): line["Command"] for line in csv.DictReader(file)}
    words = shlex.split(lines[results.comparisons[study].title, label].removeprefix("dvc exp run"))
    assert set(words[::2]) == {"-S"}
    project = shutil.copytree(studied, tmp_path / "project")
    apply_overrides(str(project / "params.yaml"), words[1::2])  # As `dvc exp run` does.
    run_pipeline(project, "router", "evaluate")
    row, metrics = rows_of(results, study)[label], read_metrics(project)
    for name in METRICS:
        assert row.metrics[name].runs[0] == pytest.approx(metrics[name], abs=2e-4)


def test_the_oracle_is_each_tasks_own_expert(studied, results):
    oracle, metrics = rows_of(results, "routers")["Oracle"].metrics, read_metrics(studied)
    for name, value in metrics["oracle"].items():
        assert oracle[name].value == pytest.approx(value, abs=2e-4)
    assert (oracle["forgetting"].value, oracle["task_id_accuracy"].value) == (0, 100)
    for place, task in enumerate(TASKS):
        own = pytest.approx(metrics["tasks"][task]["oracle_accuracy"], abs=2e-4)
        assert rows_of(results, "per_task", task)["Oracle"].metrics["micro_accuracy"].value == own
        assert results.overlap.competence[place][place] == own


def test_competence_has_a_row_for_each_expert(studied, results):
    cell = Tables(studied).read_cell("exist", "count", ["split", "top_score"]).to_pydict()
    scores = np.array(cell["top_score"])[np.array(cell["split"]) == "test"]
    assert results.overlap.competence[0][2] == pytest.approx(100 * scores.mean(), abs=2e-4)


def test_a_claim_is_the_difference_that_its_table_shows(results):
    routers = rows_of(results, "routers")
    shown = routers["Utility + entropy"].differences["micro_accuracy"]
    assert results.claims["utility_routing"].estimate == shown
    pooled = rows_of(results, "top_k")["3"].differences["ece"]
    assert results.claims["aggregation"].estimate == pooled


def test_the_buffer_sweep_stops_once_it_holds_every_row(results):
    assert list(rows_of(results, "buffer")) == ["0", "50", "all", PROJECT]
    assert results.claims["buffer"].verdict == "undecided"


def study(project, tasks, **params):
    variant = RouterVariant(RouterParams(), AggregateParams())
    return run_studies(Tables(project), tasks, variant, StudyParams(**params))


def test_each_router_is_trained_once_for_all_studies(smoke_project):
    with patch.object(runs, "train_routers", wraps=runs.train_routers) as training:
        study(smoke_project, TASKS[:1], run=["components", "per_task", "scaling", "top_k"], seeds=2)
    # Task-ID, utility with and without entropy, and the project's.
    assert sorted(call.args[2].seed for call in training.call_args_list) == [0] * 4 + [1] * 4


def test_one_task_decides_no_claim(smoke_project):
    found = study(
        smoke_project, TASKS[:1], run=["claims", "routers", "buffer", "orders", "overlap"], seeds=1
    )
    assert {claim.verdict for claim in found.claims.values()} == {"undecided"}
    assert rows_of(found, "routers")["Utility"].metrics["forgetting"] is None
    assert found.overlap.non_native["wins"].value == 0
