"""What the report says of CoGR-MoE, by set and category."""

from collections.abc import Iterator
from pathlib import Path

from cvqa.choice.studies.results import PLAIN, ChoiceResults
from cvqa.report.choice.chapters import Found, chapters, gain
from cvqa.report.choice.warnings import caveats
from cvqa.report.params import ReportParams
from cvqa.report.publishing import Report, Verdict, publish
from cvqa.report.table import Number, tone_of
from cvqa.report.warnings import reading_warnings
from cvqa.storage import layout
from cvqa.storage.files import read_json, read_record
from cvqa.storage.parquet import read_table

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
        [*caveats(data, metrics, backbone), *of_reading, *left_out],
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
