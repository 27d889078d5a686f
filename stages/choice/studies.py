"""Run the studies that `choice_studies.run` names."""

from functools import partial

from cvqa.choice.cues.params import CueParams
from cvqa.choice.params import ChoiceStudyParams, MixtureParams
from cvqa.choice.studies.plans import plan_studies
from cvqa.choice.studies.results import ChoiceResults
from cvqa.pipeline.project.sections import read_section
from cvqa.storage import layout


def main() -> None:
    params = read_section("choice_studies", ChoiceStudyParams)
    mixture, results = read_section("mixture", MixtureParams), ChoiceResults()
    if plans := plan_studies(params, mixture, read_section("cues", CueParams)):
        # Imported here so that a pipeline without studies does not wait for torch.
        from cvqa.choice.studies.suite import run_studies
        from cvqa.pipeline.jobs import options

        bench = options.open_choice_workbench()
        blind = partial(options.option_features, options.BlindOptionWork(bench.source.revision))
        results = run_studies(plans, mixture, params.seeds, bench, blind)
    results.write(layout.CHOICE_STUDIES)
