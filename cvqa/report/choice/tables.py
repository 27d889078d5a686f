"""The tables of a multiple-choice report."""

from collections.abc import Mapping
from typing import Any

from cvqa.choice.studies.results import ChoiceRow, ChoiceStudy
from cvqa.report.table import Cell, Number, Table, number, with_interval

Found = Mapping[str, Any]
"""One level of reports/choice.json."""

_ROUTING = ["Sharpness", "Variance x 10"]
_COLUMNS = [
    "Questions",
    "Accuracy",
    "Untrained",
    "Gain",
    "Per token",
    "Cosine",
    "Chance",
    "ECE",
    *_ROUTING,
]
_CUE_COUNTS = {
    "questions": "Training questions",
    "sides": "Sides: a positive and a negative for each option",
    "failed_sides": "Sides with no usable cue at the first attempt",
    "incomplete_questions": "Questions with such a side",
    "empty_questions": "Questions with no usable cue at all",
    "refused_questions": "Questions that the model refused",
    "cut_off_questions": "Questions whose reply was cut off by the token limit",
    "regenerated": "Questions whose correct option was asked for again",
    "still_uncertain": "Questions still above cues.max_uncertainty",
}


def accuracy(found: Found) -> Number:
    return Number(found["accuracy"], 1, **found["accuracy_interval"] or {})


def gain(found: Found, ranking: str = "untrained") -> Number | None:
    """The lead over one of the untrained backbone's rankings: untrained, per_token or cosine."""
    if found["untrained_accuracy"] is None:
        return None
    lead = found["accuracy"] - found[f"{ranking}_accuracy"]
    interval = found[f"{ranking}_gain_interval".removeprefix("untrained_")]
    return Number(lead, 1, signed=True, **interval or {})


def sets(metrics: Found) -> Table:
    caption = (
        "Untrained is the option that the backbone finds likeliest, and gain is the lead over it. "
        "Per token does not hold an option's length against it, and cosine compares the backbone's "
        "feature with the option's text; both are untrained too."
    )
    rows = [[name, *_cells(found)] for name, found in metrics["sets"].items()]
    return Table("sets", "Accuracy", caption, ["Set", *_COLUMNS], rows)


def categories(name: str, found: Found) -> Table:
    parts = {f"{group} (group)": own for group, own in found["groups"].items()} | found[
        "categories"
    ]
    caption = (
        "Sharpness is the mean gate of the chosen experts less that of the others. Variance is "
        "that of the gates within the category."
    )
    rows = [[label, *_cells(own)] for label, own in parts.items()]
    return Table(
        f"categories_{name}", f"Categories of {name}", caption, ["Category", *_COLUMNS], rows
    )


def cues(metrics: Found) -> Table:
    rows: list[list[Cell]] = [
        [text, number(metrics["cues"][key], "count")] for key, text in _CUE_COUNTS.items()
    ]
    caption = f"From {metrics['cues']['author']}. The saved model never reads one."
    return Table("cues", "Cues", caption, ["", "Count"], rows)


def study(name: str, found: ChoiceStudy, data: str, seeds: int, author: str) -> Table:
    return Table(
        f"study_{name}_{data}",
        f"{found.title}, on {data}",
        f"{found.caption} Means over {seeds} seed{'s' * (seeds > 1)}, with cues from {author}.",
        ["", "Accuracy", "Less CoGR-MoE", "ECE", "Sim", *_ROUTING],
        [_study_cells(row) for row in found.sets[data]],
    )


def _cells(found: Found) -> list[Cell]:
    return [
        number(found["questions"], "count"),
        accuracy(found),
        number(found["untrained_accuracy"]),
        gain(found),
        number(found["per_token_accuracy"]),
        number(found["cosine_accuracy"]),
        number(found["chance_accuracy"]),
        number(found["ece"], "ece"),
        *_routing(found),
    ]


def _study_cells(row: ChoiceRow) -> list[Cell]:
    return [
        row.label,
        with_interval(row.accuracy),
        with_interval(row.difference, signed=True),
        *(number(row.diagnostics.get(key), "probability") for key in ("ece", "sim")),
        *_routing(row.diagnostics),
    ]


def _routing(found: Found) -> list[Cell]:
    variance = found.get("routing_variance")
    return [
        number(found.get("sharpness"), "probability"),
        number(variance and 10 * variance, "probability"),
    ]
