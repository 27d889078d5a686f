"""From the options of `cvqa sweep` to the runs that it makes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from cvqa.analysis.studies.runs import task_orders
from cvqa.core.errors import CvqaError
from cvqa.pipeline.project.params import Params
from cvqa.pipeline.project.presets import merge, nested, parse_setting

OURS = "cvqa"
_SET_BY_OPTIONS = {"seed": "--seeds", "stream.tasks": "--orders", "baselines.methods": "--method"}


@dataclass(frozen=True)
class Trial:
    """One experiment: cvqa or a variant of it, and with cvqa itself the baselines."""

    method: str
    point: dict[str, Any]
    """Its value of each key of the grid."""
    seed: int
    order: list[str]
    overlay: dict[str, Any]


def plan_trials(
    params: Params,
    seeds: int,
    orders: int | Sequence[str],
    methods: Sequence[str],
    grid: Sequence[str],
    variants: Sequence[str],
) -> list[Trial]:
    """The first has the project's own method, the grid's first values and the first seed."""
    axes, named = _by_name(grid, "--grid", list), _by_name(variants, "--variant", dict)
    baselines = list(methods or params.baselines.methods)
    if taken := named.keys() & {OURS, *baselines}:
        raise CvqaError(f"a variant cannot be called {min(taken)}, since another row is.")
    for key in (*axes, *(key for own in named.values() for key, _ in leaves(nested(own)))):
        if key in _SET_BY_OPTIONS:
            raise CvqaError(f"a sweep sets {key} through {_SET_BY_OPTIONS[key]}.")
    first, trials = params.seed or 0, []
    points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    for point, (method, own), seed, order in product(
        points, ({OURS: {}} | named).items(), range(first, first + seeds), _orders(params, orders)
    ):
        compared = baselines if method == OURS else []
        overlay = nested(
            {"seed": seed, "stream.tasks": order, "baselines.methods": compared, **point}
        )
        merge(overlay, nested(own))
        trials.append(Trial(method, point, seed, order, overlay))
    return trials


def leaves(overlay: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in overlay.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _by_name(options: Sequence[str], flag: str, kind: type) -> dict[str, Any]:
    example = "'router.entropy=[0.1, 0.2]'" if kind is list else "'Top 1={aggregate.top_k: 1}'"
    found = {}
    for option in options:
        name, value = parse_setting(option)
        if not isinstance(value, kind) or not value:
            raise CvqaError(f"write {flag} as in {example}, not {option!r}.")
        if name in found or (isinstance(value, list) and len({*map(shown, value)}) < len(value)):
            raise CvqaError(f"{flag} {name} is given twice, or repeats a value.")
        found[name] = value
    return found


def _orders(params: Params, orders: int | Sequence[str]) -> list[list[str]]:
    tasks = params.stream.tasks
    if isinstance(orders, int):
        return task_orders(tasks, orders)
    found = [[task.strip() for task in order.split(",")] for order in dict.fromkeys(orders)]
    if any(sorted(order) != sorted(tasks) for order in found):
        raise CvqaError(f"--order must list each task once, as in {','.join(tasks)}.")
    return found
