"""The tables of the project's own model."""

import numpy as np

from cvqa.analysis.evaluation.summary import accuracy_matrix
from cvqa.report.evidence import Evidence
from cvqa.report.table import METRIC_NAMES, Cell, Table, number, with_interval

_MODES = {
    "hard": "Hard routing (top 1)",
    "oracle": "Oracle routing (told the task)",
    "untrained": "Untrained backbone",
    "common": "Each task's most common answer",
}


def methods(evidence: Evidence) -> Table:
    metrics, keys = evidence.metrics, ("micro_accuracy", "macro_accuracy", "forgetting", "ece")
    rows: list[list[Cell]] = [["cvqa", *(number(metrics[key], key) for key in keys), None]]
    for mode, name in _MODES.items():
        if mode in metrics:
            lead = with_interval(evidence.lead_over(mode), signed=True)
            rows.append([name, *(number(metrics[mode].get(key), key) for key in keys), lead])
    caption = (
        f"VQA accuracy in percent, on {evidence.size}. ECE runs from 0 to 1. The lead is cvqa's "
        "accuracy minus the row's, with its 95% interval."
    )
    columns = ["Method", *(METRIC_NAMES[key] for key in keys), "Lead of cvqa"]
    return Table("methods", "Accuracy", caption, columns, rows)


def tasks(evidence: Evidence) -> Table:
    columns = {
        "Questions": ("questions", "count"),
        "cvqa": ("accuracy", "percent"),
        "Hard": ("hard_accuracy", "percent"),
        "Oracle": ("oracle_accuracy", "percent"),
        "Untrained": ("untrained_accuracy", "percent"),
        "Common": ("common_accuracy", "percent"),
        "Forgetting": ("forgetting", "percent"),
        "ECE": ("ece", "ece"),
        "Task-ID": ("task_id_accuracy", "percent"),
        "In vocabulary": ("vocabulary_coverage", "percent"),
    }
    if "untrained" not in evidence.metrics:
        del columns["Untrained"]
    rows: list[list[Cell]] = [
        [task, *(number(found[key], kind) for key, kind in columns.values())]
        for task, found in evidence.metrics["tasks"].items()
    ]
    caption = (
        "Final accuracy. Task-ID is how often the router's first choice is the task's own expert; "
        "in vocabulary, how often that expert's vocabulary holds a reference answer."
    )
    return Table("tasks", "By task", caption, ["Task", *columns], rows)


def matrix(evidence: Evidence) -> Table:
    names = evidence.tasks
    rows: list[list[Cell]] = [
        [names[step], *(number(float(v)) if at <= step else None for at, v in enumerate(row))]
        for step, row in enumerate(100 * accuracy_matrix(evidence.predictions, names))
    ]
    caption = "Accuracy on each task, after learning the task of the row."
    return Table("accuracy_matrix", "Accuracy matrix", caption, ["After", *names], rows)


def confidence(evidence: Evidence) -> Table:
    found = evidence.metrics["confidence"]
    values: dict[str, Cell] = {
        "ECE": number(evidence.metrics["ece"], "ece"),
        "ECE of a calibrated model on these rows": number(found["ece_if_calibrated"], "ece"),
        "ECE before the calibrator": number(found["ece_before_calibrator"], "ece"),
        "Brier score": number(found["brier"], "probability"),
        "Area under risk against coverage (%)": number(found["risk_coverage_area"]),
    }
    for risk, coverage in found["coverage_at_risk"].items():
        values[f"Coverage at {risk}% risk (%)"] = number(coverage)
    for cost, reliability in found.get("effective_reliability", {}).items():
        values[f"Effective reliability at cost {cost} (%)"] = number(reliability)
    caption = (
        "ECE is pooled over tasks, in 10 bins, against the soft VQA score. Coverage at a risk is "
        "the most that any threshold reaches on the test rows: a description, not a promise. "
        "Effective reliability uses thresholds chosen on held-out rows."
    )
    return Table("confidence", "Confidence", caption, ["Measure", "Value"], list(values.items()))


def abstention(evidence: Evidence) -> Table | None:
    asked, threshold = evidence.params.abstain, evidence.threshold
    if asked.risk is None or threshold is None:
        return None
    least = threshold["value"]
    if least is not None:  # It is on the pooled probability, which callers never see.
        least = evidence.calibrator.apply(np.array([least])).item()
    values: dict[str, Cell] = {
        "Accepted error rate (%)": number(100 * asked.risk),
        "Chance that the guarantee fails (%)": number(100 * asked.delta),
        "Held-out questions": number(threshold["rows"], "count"),
        "Held-out images": number(threshold["images"], "count"),
        "Confidence needed for an answer": number(least, "probability"),
        "Test questions answered (%)": number(evidence.metrics["abstention"]["coverage"]),
        "Error rate among them (%)": with_interval(evidence.risk_of_answered()),
    }
    caption = threshold["reason"] or (
        "The threshold was chosen on held-out rows. Its guarantee assumes that new images are "
        "drawn like those, and independently. The error rate has its 95% interval."
    )
    return Table("abstention", "Abstention", caption, ["Measure", "Value"], list(values.items()))
