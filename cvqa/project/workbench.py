"""The backbone and its cache for the project in the working directory, loaded only if needed."""

from functools import cached_property
from pathlib import Path

from cvqa.backbones.base import Backbone
from cvqa.backbones.cache import FeatureCache
from cvqa.backbones.params import BackboneParams
from cvqa.backbones.registry import load_backbone
from cvqa.backbones.sources import Source
from cvqa.data.rows import read_image_paths
from cvqa.project.layout import STREAM
from cvqa.project.sections import read_section
from cvqa.work.params import ComputeParams


class Workbench:
    def __init__(
        self, revision: str, params: BackboneParams | None = None, images: Path = STREAM
    ) -> None:
        self._images = images
        self.params = params or read_section("backbone", BackboneParams)
        self.source = Source(self.params.name, revision)
        self.compute = read_section("compute", ComputeParams)

    @property
    def identity(self) -> list[object]:
        """All that decides what the backbone computes."""
        return [self.source.revision, self.params.model_dump(exclude={"revision"})]

    @cached_property
    def backbone(self) -> Backbone:
        return load_backbone(self.source, self.params, self.compute.device)

    @cached_property
    def cache(self) -> FeatureCache:
        return FeatureCache(self.backbone, read_image_paths(self._images), self.compute.pass_rows)
