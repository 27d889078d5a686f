"""Whether a project's data can certify its risk, for `cvqa check` and `cvqa init`."""

from typing import Any

from cvqa.pipeline.project.params import Params
from cvqa.routing.needs import describe_needs


def advise_on_risk(survey: dict[str, Any], params: Params) -> str:
    held_out = {t: (own["val"], own["val_images"]) for t, own in survey["task_details"].items()}
    return describe_needs(held_out, params.expert.reserved_share, params.router, params.abstain)
