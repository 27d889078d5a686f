"""Sorting the baselines into plain methods, sweeps of one setting, and other variants."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from cvqa.analysis.comparison.results import BaselineRecord


@dataclass(frozen=True)
class Sweep:
    method: str
    setting: str
    points: dict[float, str]
    """The baseline that has each value, from the least value to the greatest."""


@dataclass(frozen=True)
class Arrangement:
    plain: list[str]
    sweeps: list[Sweep]
    variants: list[str]
    """Those that are in no sweep."""


def arrange(runs: Mapping[str, BaselineRecord]) -> Arrangement:
    plain = [name for name, run in runs.items() if name == run.method]
    found: dict[tuple[str, str], dict[float, str]] = defaultdict(dict)
    for name, run in runs.items():
        match list(run.changed.items()):
            case [(setting, value)] if type(value) in (int, float):
                found[run.method, setting].setdefault(value, name)

    sweeps = []
    for (method, setting), points in found.items():
        if method in plain:
            own = runs[method].settings | {"memory": runs[method].memory}
            points.setdefault(own[setting], method)
        if len(points) > 1:
            sweeps.append(Sweep(method, setting, dict(sorted(points.items()))))
    shown = {*plain, *(name for sweep in sweeps for name in sweep.points.values())}
    return Arrangement(plain, sweeps, [name for name in runs if name not in shown])
