"""Refusing a backbone that cvqa cannot run, or that does not suit the experts, before any work."""

from cvqa.backbones.generative.families import FAMILIES
from cvqa.backbones.support import check_model
from cvqa.core.errors import CvqaError
from cvqa.pipeline.project.params import Params


def check_backbone(params: Params) -> None:
    name, head = params.backbone.name, params.expert.head
    generative = (kind := check_model(params.backbone)) in FAMILIES
    if not kind or params.pipeline != "continual" or generative == params.expert.writes:
        return
    if generative:
        raise CvqaError(
            f"{name} is a generative model, but expert.head is {head}. Use the preset vlm, last."
        )
    raise CvqaError(
        f"expert.head is generative, but {name} is not a generative model. Use the preset vlm for "
        "one, or the preset default for heads."
    )
