"""Running the chosen studies."""

from collections.abc import Sequence

from cvqa.analysis.studies.claims import judge_claims
from cvqa.analysis.studies.comparisons import compare
from cvqa.analysis.studies.overlap import find_overlap
from cvqa.analysis.studies.params import StudyParams
from cvqa.analysis.studies.plans import PLANS
from cvqa.analysis.studies.results import Results
from cvqa.analysis.studies.runs import Runs
from cvqa.analysis.studies.variants import Variant
from cvqa.routing.tables import Tables


def run_studies(
    tables: Tables, tasks: Sequence[str], project: Variant, params: StudyParams
) -> Results:
    runs, chosen = Runs(tables, tasks, project, params), params.chosen
    return Results(
        seeds=runs.seeds,
        orders=runs.orders if "orders" in chosen else [runs.tasks],
        comparisons={name: compare(PLANS[name](runs), runs) for name in chosen if name in PLANS},
        claims=judge_claims(runs) if "claims" in chosen else {},
        overlap=find_overlap(runs) if "overlap" in chosen else None,
    )
