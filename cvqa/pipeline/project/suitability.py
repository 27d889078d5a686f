"""Refusing a backbone that cvqa cannot run, or that does not suit the experts, before any work."""

from cvqa.backbones.generative.families import FAMILIES
from cvqa.backbones.support import find_config, supported_type
from cvqa.core.errors import CvqaError
from cvqa.pipeline.project.params import Params


def check_backbone(params: Params) -> None:
    name, head = params.backbone.name, params.expert.head
    if (config := find_config(params.backbone)) is None:
        return
    generative = supported_type(name, config, params.backbone.tiles) in FAMILIES
    if params.pipeline != "continual" or generative == params.expert.writes:
        return
    if generative:
        raise CvqaError(
            f"{name} is a generative model, but expert.head is {head}. Use the preset vlm."
        )
    raise CvqaError(
        f"expert.head is generative, but {name} is not a generative model. Use the preset vlm for "
        "one, or the preset default for heads."
    )
