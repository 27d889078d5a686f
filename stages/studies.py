"""Run the studies that `studies.run` names, from the tables alone."""

from cvqa.analysis.params import StudyParams
from cvqa.analysis.studies.results import STUDIES_FILE, StudyResults
from cvqa.pipeline.sections import read_section, read_tasks


def main() -> None:
    params = read_section("studies", StudyParams)
    results = _run(params) if params.chosen else StudyResults()
    results.write(STUDIES_FILE)


def _run(params: StudyParams) -> StudyResults:
    # Imported here so that a pipeline without studies does not wait for torch.
    from cvqa.analysis.studies.runs import RouterVariant
    from cvqa.analysis.studies.suite import run_studies
    from cvqa.routing.params import AggregateParams, RouterParams
    from cvqa.routing.tables import Tables

    project = RouterVariant(
        read_section("router", RouterParams), read_section("aggregate", AggregateParams)
    )
    return run_studies(Tables(), read_tasks(), project, params)
