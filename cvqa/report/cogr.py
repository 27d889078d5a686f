"""What the report says of CoGR-MoE, by set and category. None of it quotes the user's rows."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from cvqa.backbones.sources import TINY_MODELS
from cvqa.choice.studies.plans import PLAIN, ChoiceResults, ChoiceRow, ChoiceStudy
from cvqa.choice.summary import parts_by, selection
from cvqa.data.parsing.records import count
from cvqa.data.tasks.labels import task_id
from cvqa.report.drawing import Chart, heat_map, reliability_diagrams
from cvqa.report.publishing import Chapter, Report, Verdict
from cvqa.report.table import Cell, Number, Table, number, tone_of, with_interval
from cvqa.report.warnings import (
    SMALL_TEST_SET,
    TINY_BACKBONE,
    abstention_warnings,
    blind_warnings,
    calibration_warnings,
    reading_warnings,
    saw_the_data,
    trained_on,
    unrecognised_training_data,
)
from cvqa.routing.judging import Calibrations
from cvqa.storage import layout
from cvqa.storage.files import read_json, read_record
from cvqa.storage.parquet import column_matrix, read_table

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


def choice_warnings(root: Path, backbone: str) -> Iterator[str]:
    data, metrics = read_record(root / layout.SUMMARY), read_json(root / layout.CHOICE_METRICS)
    if backbone in TINY_MODELS:
        yield TINY_BACKBONE
    model, _ = trained_on(backbone)
    yield from unrecognised_training_data(backbone)
    for name, found in data["sets"].items():
        if found["generated"]:
            yield f"The questions of {name} are generated."
        if found["derived"]:
            yield (
                f"Options in {name} are derived from its other answers, so its figures cannot be "
                "compared with published ones."
            )
        if saw_the_data(found, backbone):
            yield f"{model} was trained on VQA v2, so figures on {name} are optimistic."
        if 0 < found["test"] < SMALL_TEST_SET:
            yield f"{name} has {found['test']} test questions: only large differences count."
        if found["test"] and not found["val"]:
            yield f"Confidence was calibrated on other sets than {name}, and may not hold there."
    if (rows := sum(found["val"] for found in data["sets"].values())) < SMALL_TEST_SET:
        yield f"Only {rows} validation questions chose the epoch and calibrated the probabilities."
    if data["shared_images"]:
        yield "The splits share images, so the figures are optimistic."
    if failed := (cues := metrics["cues"])["failed_sides"]:
        yield (
            f"Of {cues['sides']:,} positive and negative sides of options, {failed:,} "
            f"({failed / cues['sides']:.1%}) got no usable cue at the first attempt."
        )
    if not metrics["best_epoch"]:
        yield "No epoch improved on the validation rows, so the model is the untrained one."
    if metrics["truncated"]:
        yield f"Test questions or options cut to the token limit: {metrics['truncated']:,}."
    saved, as_task = Calibrations.read(root / layout.CALIBRATION), read_json(root / layout.METRICS)
    yield from blind_warnings(as_task["tasks"])
    yield from calibration_warnings(saved, as_task)
    yield from abstention_warnings(saved, data, backbone)


_RANKINGS = {"untrained": "likelihood", "per_token": "likelihood per token", "cosine": "cosine"}
_ANSWERS = {"good": "Yes", "unclear": "Not measurably", "bad": "No, it hurt"}


def choice_report(root: Path, backbone: str) -> Report:
    metrics = read_json(root / layout.CHOICE_METRICS)
    data = read_record(root / layout.SUMMARY)
    predictions = read_table(root / layout.CHOICE_PREDICTIONS)
    results = ChoiceResults.read(root / layout.CHOICE_STUDIES)
    author, sets = metrics["cues"]["author"], metrics["sets"]
    left_out = [f"Left out: {count:,} ({reason})." for reason, count in data["left_out"].items()]
    of_reading = reading_warnings(root, layout.SUMMARY)
    return Report(
        f"CoGR-MoE on {backbone}, cues from {author}; {len(predictions):,} test questions.",
        [verdict for name in sets for verdict in _verdicts(name, sets[name], results)],
        [*choice_warnings(root, backbone), *of_reading, *left_out],
        chapters(metrics, predictions, results),
    )


def _verdicts(name: str, found: Found, results: ChoiceResults) -> Iterator[Verdict]:
    leads = {key: lead for key in _RANKINGS if (lead := gain(found, key))}
    if leads:
        untrained = ", ".join(
            f"{found[f'{key}_accuracy']:.1f}% by {words}" for key, words in _RANKINGS.items()
        )
        smallest = min(leads.values(), key=lambda lead: lead.value)
        reasons = (
            f"It gets {found['accuracy']:.1f}% right. The untrained backbone gets {untrained}. "
            f"Against the best of those, the difference is {smallest.prose}."
        )
        yield judge(f"Did training help on {name}?", smallest, reasons)
    rows = (row for study in results.studies.values() for row in study.sets[name])
    if gap := next((row.difference for row in rows if row.label == PLAIN), None):
        lead = Number(-gap.value, 1, True, low=gap.high and -gap.high, high=gap.low and -gap.low)
        reasons = f"Against the same mixture trained without cues, the difference is {lead.prose}."
        yield judge(f"Did concept guidance help on {name}?", lead, reasons)


def judge(question: str, lead: Number, reasons: str) -> Verdict:
    tone = tone_of(lead)
    return Verdict(question, _ANSWERS[tone], tone, reasons)
