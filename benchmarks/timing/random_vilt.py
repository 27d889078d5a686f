"""A ViLT of the published size with random weights, which runs as fast as the real one."""

from pathlib import Path

import transformers

from cvqa.backbones.base import Backbone
from cvqa.backbones.params import BackboneParams
from cvqa.backbones.registry import load_backbone
from cvqa.backbones.sources import TINY_MODELS, Source, pin
from cvqa.storage.files import write_json


def random_vilt(blip: Backbone, folder: Path) -> Backbone:
    """At 384 px with LoRA in every layer, as published. Beside a tiny BLIP it is tiny too."""
    if blip.source.name in TINY_MODELS:
        source, resolution = pin("tiny-vilt", None), blip.params.resolution
    else:
        config = transformers.ViltConfig(vocab_size=len(blip.tokenizer))
        transformers.ViltModel(config).save_pretrained(folder)
        blip.tokenizer.save_pretrained(folder)
        statistics = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
        write_json(folder / "preprocessor_config.json", statistics)
        source, resolution = Source(str(folder), "random"), config.image_size
    params = BackboneParams(
        name=source.name,
        adapted_layers="all",
        resolution=resolution,
        precision=blip.params.precision,
    )
    return load_backbone(source, params, str(blip.device))
