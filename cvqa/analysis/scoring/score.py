"""Score a result file from any model. Accuracies are in percent, like the official ones."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from cvqa.analysis.scoring.files import Annotation, Result, read_annotations, read_results
from cvqa.core.errors import CvqaError
from cvqa.data.parsing.records import quote
from cvqa.metrics.accuracy import Rule, match_key, vqa_score
from cvqa.metrics.calibration import brier_score, ece_if_calibrated, expected_calibration_error
from cvqa.metrics.per_type import mean_per_type

_CALIBRATION = {
    "ece": ("ECE", expected_calibration_error),
    "ece_if_calibrated": ("ECE if perfectly calibrated", ece_if_calibrated),
    "brier": ("Brier score", brier_score),
}
_BREAKDOWNS = {
    "per_answer_type": "By answer type",
    "per_question_type": "By question type",
    "mean_per_type": "Mean per type",
    "per_question": "By question",
}


def score_files(
    results_path: Path,
    annotations_path: Path,
    rule: Rule = "official",
    *,
    subset: bool = False,
    per_question: bool = False,
) -> dict[str, Any]:
    """The report of `cvqa score`. Unless `subset`, every annotated question needs an answer."""
    annotations = read_annotations(annotations_path)
    results = read_results(results_path, annotations)
    unanswered = [key for key in annotations if key not in results]
    if unanswered and not subset:
        raise CvqaError(
            f"{results_path} has no answer to {len(unanswered):,} of the {len(annotations):,} "
            f"questions in {annotations_path}: {_some(unanswered)}. "
            "Pass --subset to score only those that it answers."
        )
    asked = {key: annotation for key, annotation in annotations.items() if key in results}
    scores = [vqa_score(results[key].answer, asked[key].references, rule) for key in asked]

    report: dict[str, Any] = {
        "accuracy": _percent(fmean(scores)),
        "questions": len(scores),
        "unanswered": len(unanswered),
        "rule": rule,
    }
    if confidence := _confidences(results_path, {key: results[key] for key in asked}):
        report |= {key: metric(confidence, scores) for key, (_, metric) in _CALIBRATION.items()}
    report["per_answer_type"] = _by_type([row.answer_type for row in asked.values()], scores)
    report["per_question_type"] = _by_type([row.question_type for row in asked.values()], scores)
    if all(len(row.references) == 1 and row.question_type for row in asked.values()):
        report["mean_per_type"] = _means_per_type(list(asked.values()), scores)
    if per_question:
        report["per_question"] = dict(zip(asked, map(_percent, scores), strict=True))
    return report


def describe(report: dict[str, Any]) -> str:
    """A report from `score_files`, for a person to read."""
    lines = [
        f"Accuracy: {report['accuracy']:.2f}% on {report['questions']:,} questions, "
        f"by the {report['rule']} rule"
    ]
    if report["unanswered"]:
        lines.append(f"Not answered, and left out: {report['unanswered']:,}")
    for key, (label, _) in _CALIBRATION.items():
        if key in report:
            lines.append(f"{label}: {report[key]:.4f}")
    for key, title in _BREAKDOWNS.items():
        if report.get(key):
            lines += ["", title]
            for name, value in report[key].items():
                lines.append(f"{value:8.2f}  {name if name.isprintable() else quote(name)}")
    return "\n".join(lines)


def _confidences(path: Path, results: dict[str, Result]) -> list[float]:
    given = [result.confidence for result in results.values() if result.confidence is not None]
    if 0 < len(given) < len(results):
        lacking = [key for key, result in results.items() if result.confidence is None]
        raise CvqaError(
            f"{path} gives confidences, but none for these questions: {_some(lacking)}. "
            "Give one for every answer, or for none."
        )
    return given


def _by_type(types: Sequence[str | None], scores: list[float]) -> dict[str, float]:
    groups = defaultdict(list)
    for name, score in zip(types, scores, strict=True):
        if name is not None:
            groups[name].append(score)
    return {name: _percent(fmean(groups[name])) for name in sorted(groups)}


def _means_per_type(annotations: list[Annotation], scores: list[float]) -> dict[str, float]:
    types = [str(row.question_type) for row in annotations]
    means = mean_per_type(types, [match_key(row.references[0]) for row in annotations], scores)
    return {name: _percent(value) for name, value in means.items() if isinstance(value, float)}


def _percent(fraction: float) -> float:
    return round(100 * fraction, 2)


def _some(ids: list[str], most: int = 5) -> str:
    rest = f" and {len(ids) - most:,} more" if len(ids) > most else ""
    return ", ".join(map(quote, ids[:most])) + rest
