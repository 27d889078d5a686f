"""The generative architectures that cvqa runs, and what differs between them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

_TILE = 512  # The side of a tile in pixels, for models that do not cut images into tiles.

Settings = dict[str, Any]


@dataclass(frozen=True)
class Family:
    name: str
    tiling: Callable[[int, Mapping[str, Any]], Settings] | None = None
    """From `backbone.tiles` and the model's config.json to the settings of its image processor."""


def _split_into_tiles(tiles: int, config: Mapping[str, Any]) -> Settings:
    if tiles == 1:
        return {"do_image_splitting": False}
    side = config["vision_config"]["image_size"]
    return {"do_image_splitting": True, "size": {"longest_edge": tiles * side}}


def _limit_pixels(tiles: int, config: Mapping[str, Any]) -> Settings:
    return {"max_pixels": (tiles * _TILE) ** 2}


FAMILIES = {
    "idefics3": Family("SmolVLM (not SmolVLM2)", _split_into_tiles),
    "llava": Family("LLaVA"),
    "qwen2_5_vl": Family("Qwen2.5-VL", _limit_pixels),
    "qwen3_vl": Family("Qwen3-VL", _limit_pixels),
}
"""By `model_type`. In each, an image's tokens attend only to earlier ones, and so can be shared."""
