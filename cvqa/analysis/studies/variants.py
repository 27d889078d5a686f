"""Configurations of the router and the aggregation, which share the project's experts."""

from dataclasses import dataclass, replace
from typing import Any, Self

from cvqa.core.section import validate
from cvqa.routing.params import AggregateParams, RouterParams

PAPER_ENTROPY, PAPER_TOP_K = 0.1, 3
PAPER_ROUTING: dict[str, Any] = {
    "calibration_share": 0.0,
    "utility": "expected",
    "rows": "train",
    "anchor": 0.0,
    "inputs": ["question"],
    "hidden": [64, 64],
    "learning_rate": 0.001,
    "min_steps": 100,
    "scaling": "none",
    "calibrate": False,
    "selector": False,
}
"""The `router` and `aggregate` keys of the preset `paper`."""


@dataclass(frozen=True)
class RouterVariant:
    router: RouterParams
    aggregate: AggregateParams
    oracle: bool = False
    """Answer with the task's own expert, whatever the router says."""

    def but(self, **changes: Any) -> Self:
        """With other values for some keys of either block."""
        router, aggregate = self.router.model_dump(), self.aggregate.model_dump()
        for key, value in changes.items():
            (router if key in router else aggregate)[key] = value
        return replace(
            self,
            router=validate(RouterParams, router, "router"),
            aggregate=validate(AggregateParams, aggregate, "aggregate"),
        )

    def as_in_paper(self) -> Self:
        """The paper's full method. The buffer's size and the seed stay."""
        method = {"kind": "utility", "entropy": PAPER_ENTROPY, "top_k": PAPER_TOP_K}
        return self.but(
            **PAPER_ROUTING, **method, settings={}, pooling="mixture", pooling_settings={}
        )

    def settings(self, project: Self) -> dict[str, Any]:
        """What `dvc exp run -S` must change in `project` to make this variant."""
        return {
            f"{block}.{key}": value
            for block in ("router", "aggregate")
            for key, value in getattr(self, block).model_dump().items()
            if value != getattr(getattr(project, block), key)
        }
