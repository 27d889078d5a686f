"""Thresholds and risks for each task, from the settings to the saved model."""

import json
import re

import numpy as np
import pytest

import cvqa
from cvqa.core.errors import CvqaError
from cvqa.core.section import validate
from cvqa.migrations.records import upgrade_manifest
from cvqa.pipeline.dvc_file import run_pipeline
from cvqa.pipeline.params import Params
from cvqa.pipeline.presets import resolve
from cvqa.routing.abstention import Threshold
from cvqa.routing.calibrator import Calibrator
from cvqa.routing.judging import Calibration, Cutoff, Judge
from cvqa.routing.needs import advise_uncertified, describe_needs
from cvqa.routing.params import AbstainParams, RouterParams
from cvqa.routing.scaling import Scaling
from cvqa.serving.manifest import read_manifest
from cvqa.serving.saving import export_model
from cvqa.storage import layout
from cvqa.storage.parquet import read_notes, read_table, write_table
from tests.serving.support import held_out, rerouted

UNCERTIFIED = Threshold(None, 5, 5, "Too few.", estimate=0.7)


def judge_of(threshold=None, by_task=None, surest=None, /, **abstain):
    step = Calibration(
        Scaling(), Calibrator(), threshold, 0, task_thresholds=by_task or {}, surest=surest
    )
    return Judge({"a": step, "b": step}, AbstainParams(**{"threshold": None, **abstain}))


def withheld(judge):
    """At confidences of 0.4, 0.6 and 0.8: first with `a` as the first choice, then with `b`."""
    probabilities = np.array([[0.4, 0], [0.6, 0], [0.8, 0]] * 2)
    weights = np.repeat([[0.6, 0.4], [0.4, 0.6]], 3, axis=0)
    return "".join("x" if own else "." for own in judge.judge(probabilities, weights, {}).abstained)


@pytest.mark.parametrize(
    ("judge", "expected"),
    [
        (judge_of(threshold=None), "......"),
        (judge_of(threshold="auto"), "x..x.."),
        (judge_of(threshold=0), "......"),
        (judge_of(threshold={"b": 0.7}), "x..xx."),
        (judge_of(Threshold(0.3, 9, 9), threshold="auto", risk=0.2), "......"),
        (judge_of(Threshold(0.3, 9, 9), threshold={"a": 0.9}, risk=0.2), "xxx..."),
        (judge_of(None, {"a": UNCERTIFIED}, threshold="auto", risk={"a": 0.1}), "xxxx.."),
        (judge_of(None, {"a": UNCERTIFIED}, risk={"a": 0.1}, estimate=True), "xx...."),
    ],
)
def test_the_first_choice_of_the_router_sets_the_threshold(judge, expected):
    assert withheld(judge) == expected


def test_a_new_project_withholds_below_even_odds_and_the_paper_never_does():
    new, paper = (validate(Params, resolve(own, [])) for own in ([], ["paper"]))
    assert judge_of(**new.abstain.model_dump()).cutoffs["a"] == Cutoff(0.5, "default")
    assert not judge_of(**paper.abstain.model_dump()).can_abstain


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("abstain.risk=20", "above 0 and below 1, or one for each task"),
        ("abstain.threshold={color: 2}", "from 0 to 1"),
        ("abstain.risk={colour: 0.1}", "abstain names 'colour', but the tasks are color"),
    ],
)
def test_a_bad_setting_is_named(setting, said):
    with pytest.raises(CvqaError, match=said):
        validate(Params, resolve([], ["stream.tasks=[color]", setting]))


def test_a_model_that_refuses_everything_says_so():
    assert judge_of(None, None, 0.6, threshold="auto").refusals() == []
    [unsure] = judge_of(None, None, 0.4, threshold="auto").refusals()
    assert "needs a confidence of 0.5, and no held-out question reached more than 0.4" in unsure
    assert judge_of(UNCERTIFIED, risk=0.1).refusals() == [
        "The model abstains on every question. Too few."
    ]
    [one] = judge_of(None, {"b": UNCERTIFIED}, risk={"b": 0.1}).refusals()
    assert "every question of b." in one
    assert judge_of(UNCERTIFIED, risk=0.1, threshold=0.3).refusals() == []


def test_advice_names_only_what_would_hold_out_more_images():
    router = RouterParams(buffer=500, calibration_share=0.4)
    full, roomy = (advise_uncertified(0.67, rows, router, False) for rows in (300, 200))
    assert "router.buffer: 750" in full
    assert "reserved_share" not in full
    assert "expert.reserved_share" in roomy
    assert "router.buffer" not in roomy
    assert "abstain.estimate" not in advise_uncertified(None, 300, router, False)
    held = {"a": (40, 20), "b": (40, 20)}
    assert "withheld" in describe_needs(held, 0.5, router, AbstainParams(risk=0.1))
    overridden = AbstainParams(risk=0.1, threshold=0.6)
    assert "withheld" not in describe_needs(held, 0.5, router, overridden)


def test_following_the_advice_gives_answers_that_are_marked_as_estimated(
    smoke_project, tmp_path, capsys
):
    closed = rerouted(smoke_project, tmp_path / "closed", "abstain.risk=0.6")
    said = capsys.readouterr().err
    export_model(closed / layout.MODEL, tmp_path / "out", False, {})
    assert capsys.readouterr().err == said
    cvqa.load(closed / layout.MODEL, device="cpu")
    assert capsys.readouterr().err == said.replace(": ", f": {closed / layout.MODEL}: ", 1)
    advice = re.search(r"every question\..*abstain.estimate: true .* of ([\d.]+),", said)

    opened = rerouted(closed, tmp_path / "opened", "abstain.estimate=true")
    metrics = json.loads((opened / layout.METRICS).read_bytes())
    expected = {"confidence": float(advice[1]), "basis": "estimated"}
    assert metrics["abstention"]["thresholds"]["color"] == expected
    assert metrics["abstention"]["coverage"] > 0
    assert "estimated, no guarantee" in (opened / layout.MODEL / "README.md").read_text()
    model = cvqa.load(opened / layout.MODEL, device="cpu")
    assert (model.thresholds["color"].basis, model.guaranteed_risk) == ("estimated", None)


def test_each_task_has_its_coverage_and_risk_and_the_model_agrees(smoke_project, tmp_path):
    rows = read_table(smoke_project / layout.PREDICTIONS).to_pandas()
    least = round(rows[rows["task"] == "color"]["confidence"].median() + 1e-3, 3)
    settings = f"abstain={{unfamiliar: false, threshold: {{exist: 0, color: {least}, count: 1}}}}"
    project = rerouted(smoke_project, tmp_path / "project", settings)
    rows, pairs = held_out(project)
    for row in rows:
        assert row["abstained"] == (row["confidence"] < [0, least, 1][np.argmax(row["weights"])])
    assert 0 < sum(row["abstained"] for row in rows) < len(rows)
    answers = cvqa.load(project / layout.MODEL, device="cpu").ask_many(pairs)
    assert [answer.abstained for answer in answers] == [row["abstained"] for row in rows]

    card = (project / layout.MODEL / "README.md").read_text()
    for task, found in json.loads((project / layout.METRICS).read_bytes())["tasks"].items():
        scores = [row["score"] for row in rows if row["task"] == task and not row["abstained"]]
        assert found["coverage"] == pytest.approx(100 * len(scores) / found["questions"], abs=1e-3)
        assert found["risk"] == (pytest.approx(100 - 100 * np.mean(scores)) if scores else None)
        assert f"(given) | {found['coverage']:.1f} |" in card


def test_a_model_is_served_in_the_precision_of_its_tables(smoke_project, tmp_path):
    project = rerouted(smoke_project, tmp_path / "project")
    assert (
        json.loads((project / layout.MODEL / "model.json").read_bytes())["backbones"]["backbone"][
            "precision"
        ]
        == "float32"
    )
    for cell in (project / layout.TABLES).glob("*/*.parquet"):
        write_table(cell, read_table(cell), **read_notes(cell) | {"precision": "bfloat16"})
    run_pipeline(project, "model", "model")
    manifest = read_manifest(project / layout.MODEL)
    assert manifest.backbones["backbone"].precision == "bfloat16"


def test_an_older_model_that_names_no_precision_is_served_in_float32():
    older = {"tasks": {"a": "a"}, "proposals": 4, "backbone": {"precision": "auto"}}
    assert upgrade_manifest(older)["backbones"]["backbone"]["precision"] == "float32"
