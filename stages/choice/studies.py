"""Run the studies that `choice_studies.run` names."""

from cvqa.choice.cues.params import CueParams
from cvqa.choice.params import ChoiceStudyParams, MixtureParams
from cvqa.choice.studies.plans import plan_studies
from cvqa.choice.studies.results import ChoiceResults
from cvqa.project import choice_layout
from cvqa.project.sections import read_section


def main() -> None:
    params = read_section("choice_studies", ChoiceStudyParams)
    mixture, results = read_section("mixture", MixtureParams), ChoiceResults()
    if plans := plan_studies(params, mixture, read_section("cues", CueParams)):
        # Imported here so that a pipeline without studies does not wait for torch.
        from cvqa.choice.studies.suite import run_studies

        results = run_studies(plans, mixture, params.seeds)
    results.write(choice_layout.STUDIES)
