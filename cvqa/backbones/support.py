"""Which models can be a backbone, told from a configuration alone so that a refusal comes early."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cvqa.backbones.generative.families import FAMILIES
from cvqa.backbones.params import BackboneParams
from cvqa.backbones.sources import hub_file, is_folder
from cvqa.core.errors import CvqaError
from cvqa.storage.files import read_json

WITH_HEADS = {"blip": "BLIP-VQA", "vilt": "ViLT", "flava": "FLAVA"}
"""By `model_type`, as the generative `FAMILIES` are."""
# Others use sliding windows or capped logits, which cvqa's attention lacks.
_LANGUAGE_MODELS = ("llama", "qwen2", "qwen2_5_vl_text", "qwen3_vl_text")
# So that choosing a preset needs no network.
_OF_PRESETS = {
    **dict.fromkeys(("Salesforce/blip-vqa-base", "tiny-blip"), "blip"),
    **dict.fromkeys(("dandelin/vilt-b32-mlm", "tiny-vilt"), "vilt"),
    **dict.fromkeys(("facebook/flava-full", "tiny-flava"), "flava"),
    **dict.fromkeys(("HuggingFaceTB/SmolVLM-256M-Instruct", "tiny-smolvlm"), "idefics3"),
}


def preset_model_type(name: str) -> str | None:
    return _OF_PRESETS.get(name)


def find_config(params: BackboneParams) -> dict[str, Any] | None:
    """None if the hub does not give it now. Loading the model then reports that."""
    if kind := preset_model_type(params.name):
        return {"model_type": kind}
    if is_folder(params.name):
        return read_json(Path(params.name, "config.json"))
    with suppress(CvqaError):
        return read_json(hub_file(params.name, params.revision, "config.json"))
    return None


def supported_type(name: str, config: Mapping[str, Any], tiles: int) -> str:
    """The `model_type`, if cvqa can run this model with so many tiles."""
    kind, text = config.get("model_type"), config.get("text_config") or {}
    if kind not in (*WITH_HEADS, *FAMILIES):
        known = [*WITH_HEADS.values(), *(family.name for family in FAMILIES.values())]
        raise CvqaError(f"{name} is a {kind} model; a backbone is one of {', '.join(known)}.")
    if kind in FAMILIES:
        language = text.get("model_type", _LANGUAGE_MODELS[0])
        if language not in _LANGUAGE_MODELS or (text or config).get("use_sliding_window"):
            raise CvqaError(
                f"{name} is built on a {language} language model, and cvqa runs only Llama and "
                "Qwen models without sliding windows."
            )
    if tiles > 1 and not (kind in FAMILIES and FAMILIES[kind].tiling):
        raise CvqaError(f"{name} takes every image at one size, so backbone.tiles must be 1.")
    return kind
