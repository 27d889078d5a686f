"""From a name in `baselines.methods` to its plan, without importing torch."""

from pathlib import Path
from typing import Any

from cvqa.backbones.params import BackboneParams
from cvqa.baselines.params import BaselineParams
from cvqa.experts.params import ExpertParams
from cvqa.routing.params import RouterParams
from cvqa.storage.fingerprint import code_key

VERSIONS = {
    **dict.fromkeys(("joint", "naive", "ewc", "mas", "er", "der", "derpp", "gem", "cvs"), 1),
    **dict.fromkeys(("vqacl", "dualprompt", "inflora"), 1),
    **dict.fromkeys(("ldam", "gcl", "er_ldam", "er_gcl", "clt", "ranpac"), 2),
}
"""Raised when one method's numbers change. A method that is still being written is not listed, and
runs again whenever its code is edited."""


def plan_baseline(
    name: str,
    baselines: BaselineParams,
    backbone: BackboneParams,
    expert: ExpertParams,
    router: RouterParams,
    own_proposals: int = 1,
) -> dict[str, Any]:
    """Plain values, which `Plan` takes. They name no other method's settings or code."""
    entry = baselines.entry(name)
    settings = entry.settings.model_dump()
    if entry.overrides.memory is not None:
        router = router.model_copy(update={"buffer": entry.overrides.memory})
    source = Path(__file__).with_name(f"{entry.method}.py")
    whole = baselines.train == "backbone"
    return {
        "method": entry.method,
        "version": VERSIONS.get(entry.method) or code_key(str(source)),
        "settings": settings,
        "changed": entry.changed,
        "head": entry.overrides.head,
        "memory": router.buffer,
        "replay_rows": router.replay_rows,
        "backbone_learning_rate": baselines.backbone_learning_rate if whole else None,
        "backbone": backbone.model_dump() | ({"adapted_layers": "all"} if whole else {}),
        "expert": expert.model_dump(),
        **({"own_proposals": own_proposals} if expert.writes else {}),
    }
