"""The tables and figures of a multiple-choice report."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from cvqa.choice.studies.results import ChoiceResults, ChoiceRow, ChoiceStudy
from cvqa.choice.summary import parts_by, selection
from cvqa.data.parsing.records import count
from cvqa.data.tasks.labels import task_id
from cvqa.report.drawing import Chart, heat_map, reliability_diagrams
from cvqa.report.publishing import Chapter
from cvqa.report.table import Cell, Number, Table, number, with_interval
from cvqa.storage.parquet import column_matrix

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
_MOST_CATEGORIES, _MOST_PANELS = 40, 4


def chapters(metrics: Found, predictions: pa.Table, results: ChoiceResults) -> list[Chapter]:
    by_category = [categories(name, found) for name, found in metrics["sets"].items()]
    by_set = [sets(metrics), *(table for table in by_category if table.rows[1:])]
    routes = [experts_by_category(*pair) for pair in parts_by("set", predictions).items()]
    studies = [
        study(name, found, key, len(results.seeds), metrics["cues"]["author"])
        for key in metrics["sets"]
        for name, found in results.studies.items()
    ]
    return [
        Chapter("Accuracy", by_set),
        Chapter("Confidence", [reliability(predictions)]),
        Chapter("Routing", routes),
        Chapter("Studies", studies),
        Chapter("Cues", [cues(metrics)]),
    ]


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
    groups = {f"{group} (group)": own for group, own in found["groups"].items()}
    caption = (
        "Sharpness is the mean gate of the chosen experts less that of the others. Variance is "
        "that of the gates within the category."
    )
    rows = [[label, *_cells(own)] for label, own in (groups | found["categories"]).items()]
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
        f"{found.caption} Means over {count(seeds, 'seed')}, with cues from {author}.",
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


def experts_by_category(name: str, predictions: pa.Table) -> Chart:
    parts, experts = parts_by("category", predictions), len(predictions["gates"][0])
    largest = sorted(sorted(parts, key=lambda key: -len(parts[key]))[:_MOST_CATEGORIES])
    shares = [
        selection(column_matrix(parts[key]["chosen"]), experts).mean(0) * 100 for key in largest
    ]
    figure = heat_map(
        shares,
        list(map(task_id, largest)),
        across=[str(number) for number in range(1, experts + 1)],
        rows="Category",
        columns="Expert",
        scale="Chosen for (% of questions)",
    )
    only = f" Only the {len(largest)} largest categories are shown." * (len(largest) < len(parts))
    return Chart(f"experts_{name}", f"Which experts run for each category of {name}.{only}", figure)


def reliability(predictions: pa.Table) -> Chart:
    parts = parts_by("set", predictions)
    shown = parts if len(parts) <= _MOST_PANELS else {"All sets": predictions}
    return reliability_diagrams(
        {name: (t["confidence"].to_numpy(), t["score"].to_numpy()) for name, t in shown.items()}
    )
