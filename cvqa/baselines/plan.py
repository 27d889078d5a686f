"""All that decides one baseline's results, apart from the data."""

from pkgutil import resolve_name
from typing import Any

from cvqa.backbones.params import BackboneParams
from cvqa.baselines.method import Method
from cvqa.baselines.params import METHODS
from cvqa.core.plugins import load_class
from cvqa.core.section import Section
from cvqa.experts.params import ExpertParams, HeadName


class Plan(Section):
    method: str
    version: int | str
    """Of a user's method, a digest of its code."""
    settings: dict[str, Any]
    changed: dict[str, Any]
    head: HeadName | None
    memory: int
    replay_rows: int
    backbone_learning_rate: float | None
    """None when adapters train."""
    backbone: BackboneParams
    expert: ExpertParams
    own_proposals: int = 1
    """Of a generative model: the answers that it searches among, as an expert does."""

    @property
    def method_class(self) -> type[Method]:
        if isinstance(self.version, str):
            return load_class("baselines", self.method, Method)
        return resolve_name(f"cvqa.baselines.{METHODS[self.method].kind}")

    @property
    def trains_backbone(self) -> bool:
        return self.backbone_learning_rate is not None and self.method_class.adapts_backbone

    def training(self) -> ExpertParams:
        """The experts' parameters, with this method's head and pace."""
        expert, pace = self.expert, self.settings["pace"]
        rate = self.backbone_learning_rate if self.trains_backbone else None
        head = self.head or self.method_class.own_head or expert.head
        changes = {
            "head": head,
            "learning_rate": pace * (rate or expert.learning_rate),
            "head_learning_rate": pace * expert.head_learning_rate,
        }
        return expert.model_copy(update=changes)
