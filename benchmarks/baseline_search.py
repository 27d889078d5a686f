"""Try three values of each baseline's main setting, on the validation rows of three tasks.

    python benchmarks/baseline_search.py PROJECT [METHOD...]

PROJECT's features must exist. Steps are kept in the store, so a search resumes where it stopped,
and a comparison on the same stream continues from the winners. No test row is answered.
"""

import multiprocessing
from contextlib import chdir
from pathlib import Path

import typer

from cvqa.baselines.params import METHODS, BaselineParams
from cvqa.baselines.planning import plan_baseline
from cvqa.pipeline.project.baselines import open_run
from cvqa.pipeline.project.params import read_params

TASKS = 3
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
        run = open_run(plan_baseline(method, *blocks), params.stream.tasks[:TASKS])
        return run.validation_accuracy()


def main(project: Path, methods: list[str] = typer.Argument(None)) -> None:
    if unknown := set(methods or []) - set(METHODS):
        raise typer.BadParameter(f"{min(unknown)} is not one of {', '.join(METHODS)}")
    print("| Method | Setting | Value: validation accuracy | Best |\n|---|---|---|---|")
    # A process for each run, or one method's peak memory would be recorded as the next one's too.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["cvqa.pipeline.project.baselines", "cvqa.pipeline.project.params"]
    )
    with context.Pool(1, maxtasksperchild=1) as pool:
        for method in methods or METHODS:
            setting, values = GRIDS.get(method, PACE)
            found = {v: pool.apply(accuracy, (project, method, setting, v)) for v in values}
            tried = ", ".join(f"{value:g}: {score:.1f}" for value, score in found.items())
            best = max(found, key=found.__getitem__)
            print(f"| `{method}` | `{setting}` | {tried} | {best:g} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
