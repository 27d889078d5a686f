"""The user's own classes that params.yaml names."""

from functools import partial
from pathlib import Path
from typing import Any

from cvqa.baselines.params import METHODS
from cvqa.core.plugins import code_digest, files_read, load_class
from cvqa.experts.expert import class_digest, own_expert
from cvqa.experts.params import ExpertConfig
from cvqa.metrics.own_rules import build_scorer
from cvqa.metrics.params import is_own, task_choice
from cvqa.pipeline.params import Params


def own_digests(params: Params) -> dict[str, Any]:
    """Of their code, by what they do. This checks them and their settings, before long work."""
    found: dict[str, Any] = dict.fromkeys(("router", "pooling"))
    if params.router.own_code:
        from cvqa.routing.router import router_digest

        found["router"] = router_digest(params.router)
    if name := params.aggregate.own_code:
        from cvqa.routing.pooling import pooling_rule

        (load := partial(pooling_rule, name, settings := params.aggregate.pooling_settings))()
        found["pooling"] = [name, settings, code_digest("pooling", name, load)]
    found["scoring"] = scoring_digests(params)
    found["experts"] = {task: class_digest(own) for task, own in _own_experts(params).items()}
    return found


def scoring_digests(params: Params) -> list[str]:
    scorer = partial(build_scorer, settings=params.stream.scoring_settings)
    return [code_digest("scoring", n, partial(scorer, n)) for n in _scoring_classes(params)]


def own_classes(params: Params) -> list[str]:
    named = params.router.own_code, params.aggregate.own_code, *_scoring_classes(params)
    experts = (config.kind for config in _own_experts(params).values())
    return [*filter(None, named), *experts, *_baseline_classes(params)]


def own_data_files(params: Params) -> list[Path]:
    """Those that the classes read, from the project's root."""

    def load() -> None:
        from cvqa.routing.pooling import pooling_rule
        from cvqa.routing.router import router_method

        if name := params.router.own_code:
            router_method(name, params.router.settings)
        pooling_rule(params.aggregate.pooling, params.aggregate.pooling_settings)
        for name in _scoring_classes(params):
            build_scorer(name, params.stream.scoring_settings)
        for config in _own_experts(params).values():
            own_expert(config)
        for name in _baseline_classes(params):
            load_class("baselines", name, object)

    return [*map(Path, files_read(load))] if own_classes(params) else []


def drop_stale_settings(overlay: dict[str, Any], params: Params) -> None:
    """Merging would leave one class's settings to another, and could never empty them."""
    for block, name, key in (
        ("router", "kind", "settings"),
        ("aggregate", "pooling", "pooling_settings"),
    ):
        if isinstance(own := overlay.get(block), dict):
            now = getattr(getattr(params, block), name)
            if own.get(key) == {} or (key not in own and own.get(name, now) != now):
                own[key] = None


def _baseline_classes(params: Params) -> list[str]:
    methods = (params.baselines.entry(name).method for name in params.baselines.methods)
    return [method for method in methods if method not in METHODS]


def _scoring_classes(params: Params) -> list[str]:
    choices = {task_choice(params.stream.scoring, task) for task in params.stream.tasks}
    return sorted(filter(is_own, choices))


def _own_experts(params: Params) -> dict[str, ExpertConfig]:
    configs = {task: params.expert_config(task) for task in params.stream.tasks}
    return {task: config for task, config in configs.items() if config.own_code}
