"""The user's own classes that params.yaml names, and the stages that each one bears on."""

from functools import partial
from pathlib import Path
from typing import Any

from cvqa.baselines.params import METHODS
from cvqa.core.plugins import code_digest, files_read, load_class
from cvqa.metrics.own_rules import build_scorer
from cvqa.metrics.params import is_own, task_choice
from cvqa.pipeline.project.params import Params


def own_code_inputs(params: Params) -> dict[str, dict[str, Any]]:
    """By stage. Classes and their settings are checked here, before any long work.

    A baseline's code is in its plan, and a scoring rule's in the files of the stream.
    """
    found: dict[str, dict[str, Any]] = {}

    def note(stages: str, **values: object) -> None:
        for stage in stages.split():
            found.setdefault(stage, {}).update(values)

    if params.router.own_code:
        from cvqa.routing.router import router_digest, router_method

        router_method(params.router.own_code, params.router.settings)
        note("router calibrate evaluate studies model", router=router_digest(params.router))
    if name := params.aggregate.own_code:
        from cvqa.routing.pooling import pooling_rule

        load = partial(pooling_rule, name, settings := params.aggregate.pooling_settings)
        load()
        note(
            "calibrate evaluate studies model",
            pooling=[name, settings, code_digest("pooling", name, load)],
        )
    if names := _scoring_classes(params):
        scorer = partial(build_scorer, settings=params.stream.scoring_settings)
        digests = [code_digest("scoring", name, partial(scorer, name)) for name in names]
        note("stream model", scoring=digests)
    return found


def own_classes(params: Params) -> list[str]:
    named = params.router.own_code, params.aggregate.own_code, *_scoring_classes(params)
    return [*filter(None, named), *_baseline_classes(params)]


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
