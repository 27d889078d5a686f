import pytest

from cvqa.report.chapters.examples import choose
from cvqa.report.table import Number
from cvqa.report.verdicts import judge_accuracy, judge_confidence, judge_forgetting, judge_seeing
from cvqa.report.warnings import calibration_warnings, task_warnings
from cvqa.routing.calibrator import Calibrator
from cvqa.routing.judging import Calibration, Calibrations
from cvqa.routing.params import AbstainParams
from cvqa.routing.scaling import Scaling


def around(value, margin):
    return Number(value, 1, signed=True, low=value - margin, high=value + margin)


@pytest.mark.parametrize(
    ("lead", "answer"),
    [
        (around(3, 2), "Yes, by 3.0 points"),
        (around(3, 4), "No clear difference"),
        (around(3, 3), "No clear difference"),
        (around(-3, 2), "No, it is 3.0 points worse"),
        (Number(3, 1), "No clear difference"),
    ],
)
def test_better_means_that_the_paired_interval_excludes_zero(lead, answer):
    metrics = {"untrained": {"micro_accuracy": 50}, "common": {"micro_accuracy": 60}}
    given = metrics | {"micro_accuracy": 53}, "untrained", around(53, 1), lead
    assert judge_accuracy(*given, around(5, 1)).answer == answer
    tied = judge_accuracy(*given, around(1, 2))
    assert "most common answer alone would score 60.0" in tied.reasons
    assert tied.tone != "good"


def test_a_yes_for_confidence_needs_its_interval_and_negative_forgetting_is_a_gain():
    metrics = {"ece": 0.07, "confidence": {"ece_if_calibrated": 0.08}, "tasks": {}}
    wide = Number(0.07, 3, low=0.05, high=0.219)
    assert judge_confidence(metrics, wide, around(0, 3), {}).answer == "Too few questions to tell"
    tasks = {"a": {"forgetting": -3.7}, "b": {"forgetting": None}}
    reasons = judge_forgetting({"tasks": tasks}, around(-3.7, 1), around(4, 1)).reasons
    assert reasons.endswith("3.7 above their earlier best.")


def test_calibration_on_few_rows_or_for_the_worse_is_named():
    steps = {
        task: Calibration(Scaling(), Calibrator(), None, 28, own_rows=rows)
        for task, rows in (("a", 28), ("b", 0))
    }
    metrics = {"ece": 0.203, "confidence": {"ece_before_calibrator": 0.146}}
    said = " ".join(
        calibration_warnings(Calibrations(steps=steps, abstain=AbstainParams()), metrics)
    )
    for part in ("no question of: b.", "only 28 held-out", "from 0.146 to 0.203", "cannot tell"):
        assert part in said


@pytest.mark.parametrize(
    ("change", "answer"),
    [
        (around(-4, 1), "4.0 points a task"),
        (around(-4, 5), "No clear loss"),
        (around(2, 1), "Earlier tasks gained"),
    ],
)
def test_forgetting_names_the_task_that_lost_most(change, answer):
    tasks = {"a": {"forgetting": 1}, "b": {"forgetting": 7}, "c": {"forgetting": None}}
    verdict = judge_forgetting({"tasks": tasks}, around(4, 1), change)
    assert verdict.answer == answer
    assert "b lost most, 7.0" in verdict.reasons


@pytest.mark.parametrize(
    ("ece", "floor", "gap", "answer"),
    [
        (0.04, 0.03, 0, "Yes, on questions like these"),
        (0.07, 0.03, 5, "Roughly"),
        (0.2, 0.03, 20, "No, it is too sure"),
        (0.2, 0.03, -20, "No, it is too unsure"),
        (0.2, 0.03, 0, "No"),
        (0.15, 0.15, 0, "Too few questions to tell"),
        (0.6, 0.15, 60, "No, it is too sure"),
    ],
)
def test_ece_is_judged_against_that_of_a_calibrated_model(ece, floor, gap, answer):
    tasks = {"a": {"ece": 0.1}, "b": {"ece": 0.7}}
    metrics = {"ece": ece, "confidence": {"ece_if_calibrated": floor}, "tasks": tasks}
    verdict = judge_confidence(metrics, Number(ece, 3, low=0, high=ece + 0.02), around(gap, 3), {})
    assert verdict.answer == answer
    assert "highest on b: 0.700" in verdict.reasons


def test_a_task_that_routing_fails_is_named_unless_it_is_tiny():
    sound = {"questions": 200, "accuracy": 55, "oracle_accuracy": 60, "common_accuracy": 20}
    failed = sound | {"accuracy": 5}
    tiny, misrouted = task_warnings({"a": sound, "b": failed, "c": failed | {"questions": 9}})
    assert tiny.endswith("noisy: c.")
    assert misrouted.startswith("Routing fails on b")


def test_examples_alternate_right_and_wrong_and_spread_over_tasks():
    tasks, ids, scores = ["a"] * 96 + list("bbcc"), list(map(str, range(100))), [1.0, 0.0] * 50
    rows = choose(tasks, ids, scores, count=3)
    assert [scores[row] for row in rows] == [1, 0, 1]
    assert {tasks[row] for row in rows} == set("abc")
    assert sorted(choose(["a", "a"], ["1", "2"], [0, 0], count=6)) == [0, 1]


def against_blind(lead, margin):
    interval = {"value": lead, "low": lead - margin, "high": lead + margin}
    return {"accuracy": 40 + lead, "blind_accuracy": 40, "lead_over_blind": interval}


@pytest.mark.parametrize(
    ("overall", "on_b", "answer"),
    [
        ((5, 2), (5, 4), "Yes, 5.0 points above blind"),
        ((5, 2), (3, 4), "Overall, but clearly on 1 of 2 tasks"),
        ((1, 2), (-8, 4), "Not clearly"),
        ((-3, 2), (-8, 4), "Not shown: blind is 3.0 points better"),
    ],
)
def test_using_the_image_needs_an_interval_above_blind_on_every_task(overall, on_b, answer):
    tasks = {"a": against_blind(9, 1), "b": against_blind(*on_b)}
    metrics = {"micro_accuracy": 45, "blind": {"micro_accuracy": 40}, "tasks": tasks}
    verdict = judge_seeing(metrics | against_blind(*overall))
    assert verdict.answer == answer
    assert verdict.reasons.endswith("beat blind on: b.") != answer.startswith("Yes")
    assert judge_seeing(metrics) is None
