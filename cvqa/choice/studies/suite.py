"""Running the planned studies, with intervals that pair every row with the full model."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import pyarrow as pa

from cvqa.choice.studies.plans import FULL, ChoicePlan, ChoiceResults, ChoiceRow, ChoiceStudy
from cvqa.choice.studies.runs import MixtureRuns
from cvqa.choice.summary import parts_by, routing
from cvqa.core.progress import track
from cvqa.metrics.bootstrap import Bootstrap, Samples, estimate, estimate_difference
from cvqa.metrics.calibration import expected_calibration_error

_UNTRAINED = {"Untrained backbone": "untrained_score", "Untrained, per token": "per_token_score"}


def run_studies(plans: Mapping[str, ChoicePlan], runs: MixtureRuns, count: int) -> ChoiceResults:
    seeds = list(range(runs.params.seed, runs.params.seed + count))
    studies = {}
    for name, plan in plans.items():
        found = {
            label: [parts_by("set", runs.predictions(variant, seed)) for seed in seeds]
            for label, variant in track(plan.variants.items(), name, "variant")
        }
        sets = {
            key: compare({label: [run[key] for run in own] for label, own in found.items()}, plan)
            for key in found[FULL][0]
        }
        studies[name] = ChoiceStudy(title=plan.title, caption=plan.caption, sets=sets)
    return ChoiceResults(seeds=seeds, studies=studies)


def compare(found: Mapping[str, Sequence[pa.Table]], plan: ChoicePlan) -> list[ChoiceRow]:
    """`found` has each variant's predictions on one set, a table for each seed."""
    first = found[FULL][0]
    bootstrap = Bootstrap(images := first["image"].to_numpy())

    def accuracies(tables: Sequence[pa.Table], column: str = "score") -> list[Samples]:
        return [100 * bootstrap.mean(table[column].to_numpy(), images) for table in tables]

    full = accuracies(found[FULL])

    def row(label: str, own: list[Samples], diagnostics: dict[str, float | None]) -> ChoiceRow:
        gap = None if label == FULL else estimate_difference(own, full)
        return ChoiceRow(
            label=label, accuracy=estimate(own), difference=gap, diagnostics=diagnostics
        )

    rows = [row(label, accuracies(own), _diagnostics(own)) for label, own in found.items()]
    if plan.with_untrained and not first["untrained_score"].null_count:
        rows += [row(label, accuracies(found[FULL], key), {}) for label, key in _UNTRAINED.items()]
    return rows


def _diagnostics(tables: Sequence[pa.Table]) -> dict[str, float | None]:
    each = [
        {
            "ece": expected_calibration_error(t["confidence"].to_numpy(), t["score"].to_numpy()),
            "sim": t["sim"].to_numpy().mean() if "sim" in t.column_names else None,
            **routing(t),
        }
        for t in tables
    ]
    values = {key: [run[key] for run in each if run[key] is not None] for key in each[0]}
    return {
        key: round(fmean(v or 0 for v in own), 6) if own else None for key, own in values.items()
    }
