"""Try three values of each baseline's main setting, on the validation rows of three tasks.

    python benchmarks/baseline_search.py PROJECT [METHOD...]

It replaces those methods' rows in baseline_search.csv, beside this file, and prints the winners.
PROJECT's features must exist. Steps are kept in the store, so a search resumes where it stopped,
and a comparison on the same stream continues from the winners. No test row is answered.
"""

import multiprocessing
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import typer

from cvqa.baselines.params import METHODS, BaselineParams
from cvqa.baselines.planning import plan_baseline
from cvqa.pipeline.params import read_params
from cvqa.pipeline.project import Project
from cvqa.storage.files import write_text

TASKS = 3
GRID_FILE = Path(__file__).with_suffix(".csv")
PACE = ("pace", (0.3, 1.0, 3.0))
MARGIN = ("margin", (0.03, 0.15, 0.5))
GRIDS: dict[str, tuple[str, tuple[float, ...]]] = {
    "ewc": ("weight", (1.0, 30.0, 1000.0)),
    "mas": ("weight", (0.001, 0.03, 1.0)),
    "der": ("alpha", (0.03, 0.3, 1.0)),
    "derpp": ("beta", (0.1, 0.5, 1.0)),
    "gem": ("margin", (0.0, 0.5, 1.0)),
    "cvs": ("alpha", (1.0, 10.0, 100.0)),
    "dualprompt": ("pace", (1.0, 3.0, 10.0)),
    **dict.fromkeys(["ldam", "gcl", "er_ldam", "er_gcl"], MARGIN),
}
"""A method that is not listed has no setting of its own, or one that its paper fixes."""


def accuracy(project: Path, method: str, setting: str, value: float) -> float:
    with chdir(project):
        params = read_params()
        tried = params.baselines.model_dump()
        tried[method][setting] = value
        blocks = BaselineParams(**tried), params.backbone, params.expert, params.router
        run = Project().baseline(plan_baseline(method, *blocks), params.stream.tasks[:TASKS])
        return run.validation_accuracy()


def record(path: Path, method: str, setting: str, found: dict[float, float]) -> None:
    tried = {"value": list(found), "validation_accuracy": [round(v, 1) for v in found.values()]}
    rows = pd.DataFrame({"method": method, "setting": setting, **tried, "cvqa": version("cvqa")})
    others = [pd.read_csv(path).query("method != @method")] if path.exists() else []
    table = pd.concat([*others, rows]).sort_values(["method", "value"])
    write_text(path, table.to_csv(index=False, lineterminator="\n"))


def main(project: Path, methods: list[str] = typer.Argument(None), out: Path = GRID_FILE) -> None:
    if unknown := set(methods or []) - set(METHODS):
        raise typer.BadParameter(f"{min(unknown)} is not one of {', '.join(METHODS)}")
    # A process for each run, or one method's peak memory would be recorded as the next one's too.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["cvqa.baselines.run", "cvqa.pipeline.project"])
    with context.Pool(1, maxtasksperchild=1) as pool:
        for method in methods or METHODS:
            setting, values = GRIDS.get(method, PACE)
            found = {v: pool.apply(accuracy, (project, method, setting, v)) for v in values}
            record(out, method, setting, found)
            print(
                f"baselines.{method}.{setting}: {max(found, key=found.__getitem__):g}", flush=True
            )


if __name__ == "__main__":
    typer.run(main)
