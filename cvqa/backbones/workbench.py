"""A backbone and its cache of states, each loaded only if there is work for it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cvqa.backbones.base import Backbone
from cvqa.backbones.cache import FeatureCache
from cvqa.backbones.params import BackboneParams
from cvqa.backbones.registry import load_backbone
from cvqa.backbones.sources import Source, backbone_identity
from cvqa.data.rows import read_image_paths


@dataclass
class Workbench:
    source: Source
    params: BackboneParams
    images: Path
    """The folder whose images.parquet says where each image is."""
    device: str
    pass_rows: int | None

    @property
    def identity(self) -> list[object]:
        return backbone_identity(self.source, self.params)

    @cached_property
    def backbone(self) -> Backbone:
        return load_backbone(self.source, self.params, self.device)

    @cached_property
    def cache(self) -> FeatureCache:
        return FeatureCache(self.backbone, read_image_paths(self.images), self.pass_rows)
