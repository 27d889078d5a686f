"""Serve, triage, add and evaluate, on one small project."""

import csv
import io
import json
import shutil
from contextlib import chdir

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from typer.testing import CliRunner

import cvqa
from cvqa.cli.main import app
from cvqa.core.errors import CvqaError
from cvqa.data.parsing.questions import QuestionRow
from cvqa.feedback.evaluating import evaluate
from cvqa.feedback.labelled import Labelled
from cvqa.metrics.rules import PLAIN
from cvqa.pipeline.project.params import read_params
from cvqa.pipeline.project.params_file import update_params
from cvqa.pipeline.project.stages import run_pipeline
from cvqa.serving.answer import NEW_IMAGE, Answer
from cvqa.serving.app import create_app
from cvqa.serving.limits import Limits
from cvqa.serving.traffic_log import TrafficLog
from cvqa.storage import layout
from cvqa.storage.files import read_json
from tests.serving.support import ANSWER, held_out

pytestmark = pytest.mark.xdist_group("loop")
QUESTION = "=Is it <b>red</b>?"


def cli(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def static(seed):
    pixels = np.random.default_rng(seed).integers(60, size=(32, 32, 3), dtype=np.uint8)
    pixels[..., 0] += 190
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def fill(sheet, target, answered=lambda number: number % 10):
    rows = list(csv.reader(io.StringIO(sheet.read_text("utf-8-sig"))))
    filled = [[*row[:-1], "yes" if answered(n) else ""] for n, row in enumerate(rows[1:])]
    with target.open("w", newline="", encoding="cp1252") as file:
        csv.writer(file, delimiter=";").writerows([rows[0], *filled])
    return target


@pytest.fixture(scope="module")
def triaged(smoke_project, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("loop"), smoke_project / layout.MODEL
    service = create_app(cvqa.load(model), Limits(), TrafficLog(folder / "log", 10**7))
    known = [(path.read_bytes(), question) for path, question in held_out(smoke_project)[1][:40]]
    with TestClient(service, base_url="http://127.0.0.1") as client:
        assert client.get("/model").json()["keeps_questions"]
        for image, question in [*known, *((static(n % 60), QUESTION) for n in range(65))]:
            reply = client.post("/ask", files={"image": image}, data={"question": question}).json()
    assert (reply["familiar"], reply["abstained"], reply["reason"]) == (False, True, NEW_IMAGE)
    done = cli("triage", model, folder / "log", "--output", folder / "new", "--budget", 50)
    assert "new_1" in done.output
    return folder / "new"


@pytest.fixture
def project(smoke_project, tmp_path):
    with chdir(shutil.copytree(smoke_project, tmp_path / "project")):
        yield tmp_path / "project"


def test_triage_finds_the_new_domain_and_keeps_text_as_text(triaged, smoke_project):
    rows = list(csv.DictReader(io.StringIO((triaged / "questions.csv").read_text("utf-8-sig"))))
    assert len(rows) == len({row["image"] for row in rows}) == 50
    assert {(row["task"], row["question"]) for row in rows} == {("new_1", f"'{QUESTION}")}
    assert "<b>red" not in (page := (triaged / "index.html").read_text())
    assert page.count("data:image/jpeg") == 50
    with pytest.raises(CvqaError, match="may hold answers"):
        cli("triage", smoke_project / layout.MODEL, triaged.parent / "log", "--output", triaged)


def test_an_added_task_is_answered_and_passes_the_gate(triaged, project, smoke_project):
    sheet = fill(triaged / "questions.csv", triaged / "filled.csv")
    assert "Left out 5 rows" in cli("add", sheet, "--name", "new_1=Red frames").output
    run_pipeline(project)
    for task in ("exist", "color", "count"):
        before, after = (root / layout.task_file(task) for root in (smoke_project, project))
        assert before.read_bytes() == after.read_bytes()
    model = cvqa.load(project / layout.MODEL)
    answers = model.ask_many([(static(seed), QUESTION) for seed in range(100, 120)])
    assert sum(answer.answer == "yes" and not answer.abstained for answer in answers) >= 15

    old = smoke_project / layout.MODEL
    done = cli("evaluate", layout.MODEL, ".", "--against", old, "--tolerance", 50, "--json")
    report, piped = json.loads(done.stdout), read_json(layout.METRICS)
    assert (done.exit_code, report["worse"]) == (0, [])
    assert report["accuracy"] == pytest.approx(piped["micro_accuracy"], abs=1)
    assert report["tasks"]["red_frames"]["against"]["coverage"] == 0
    named = "--set", "stream.task_from=column"
    back = cli(
        "evaluate",
        old,
        sheet,
        "--against",
        layout.MODEL,
        *named,
        "--set",
        "stream.skip_bad_rows=true",
    )
    assert (back.exit_code, back.stdout.splitlines()[-1]) == (1, "Clearly worse: new_1.")


def test_a_label_studio_export_is_added(triaged, project):
    tasks = json.loads((triaged / "label-studio" / "import.json").read_text())
    result = {
        "from_name": "answer",
        "to_name": "picture",
        "type": "textarea",
        "value": {"text": ["yes"]},
    }
    export = [
        {"id": n, **task, "annotations": [{"result": [result]}] * bool(n)}
        for n, task in enumerate(tasks)
    ]
    (project.parent / "export.json").write_text(json.dumps(export))
    done = cli("add", project.parent / "export.json", "--images", triaged)
    assert "on 49 images" in done.output
    assert read_params().stream.tasks[-1] == "new_1"


@pytest.mark.parametrize(
    ("answered", "options", "cause"),
    [
        (0, [], "no answered question"),
        (1, [], "too small to split"),
        (50, ["--name", "new_1=color"], "comes from stream.data"),
        (50, ["--name", "other=a"], "has no task 'other'"),
        (50, ["--column", "answer=reply"], "reply"),
    ],
)
def test_a_refused_sheet_changes_nothing(triaged, project, answered, options, cause):
    sheet = fill(triaged / "questions.csv", project.parent / "sheet.csv", lambda n: n < answered)
    before = (project / "params.yaml").read_bytes()
    with pytest.raises(CvqaError, match=cause):
        cli("add", sheet, "--images", triaged, *options)
    assert (project / "params.yaml").read_bytes() == before


def test_the_files_of_a_retired_addition_may_be_gone(project):
    entry = {"data": "gone.csv", "tasks": {"a": "extra"}}
    update_params(
        project / "params.yaml", {"stream": {"added": [entry], "tasks": ["exist", "extra"]}}
    )
    with pytest.raises(CvqaError, match="csv is missing"):
        read_params().stream.all_sources()
    assert read_params().stream.model_copy(update={"retired": ["extra"]}).all_sources() == []


def test_a_log_stops_at_its_size_and_survives_a_cut_line(tmp_path, capsys):
    TrafficLog(tmp_path, 9000).record(static(0), "One?", None, ANSWER)
    with (tmp_path / "questions.jsonl").open("a") as file:
        file.write('{"image": "ima')
    log = TrafficLog(tmp_path, 9000)
    for seed in range(10):
        log.record(static(seed), "Two?", None, ANSWER)
    assert 6000 < sum(p.stat().st_size for p in tmp_path.rglob("*") if p.is_file()) <= 9000
    assert capsys.readouterr().err.count("has reached") == 1
    assert (
        json.loads((tmp_path / "questions.jsonl").read_text().splitlines()[2])["question"] == "Two?"
    )


def test_only_a_clear_loss_beyond_the_tolerance_fails_the_gate():
    def said(wrong):
        return [
            Answer("no" if n in wrong else "yes", 0.5, n % 2 == 0, None, {}, [], False)
            for n in range(200)
        ]

    rows = [Labelled("ab"[n // 100], QuestionRow(n), str(n), ["yes"], PLAIN) for n in range(200)]
    new, old = said({*range(30), 100}), said(set())
    report = evaluate(rows, new, old)
    assert (report["worse"], len(report["changed"])) == (["a"], 31)
    first = report["tasks"]["a"]
    assert (first["accuracy"], first["ece"], first["coverage"], first["risk"]) == (70, 0.2, 50, 30)
    assert first["difference"]["estimate"] == -30
    assert evaluate(rows, new, old, tolerance=25)["worse"] == []
