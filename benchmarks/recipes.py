"""Compare recipes and ablations on one data set, over several seeds.

    python benchmarks/recipes.py WORK --data PATH --variant default --variant paper --seeds 3

Each run is an ordinary project in WORK, and a finished one is not run again. Choose a recipe by the
last column, which is the macro accuracy of each task's own expert on its validation rows. The
others are of test rows, and only describe it.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import pandas as pd
import typer
from markdown_table import markdown

from cvqa.core.hashing import digest
from cvqa.metrics.bootstrap import mean_interval
from cvqa.pipeline.create import create_project
from cvqa.pipeline.dvc_file import run_pipeline
from cvqa.pipeline.presets import merge, resolve
from cvqa.storage import layout
from cvqa.storage.files import remove

FROM_TABLES = {"router", "aggregate", "abstain"}
JOINT_SCORES = layout.baseline_predictions("joint")


def finished_run(work: Path, base: dict[str, Any], variant: str, seed: int) -> Path:
    """`variant` is default, paper, joint, or settings of the default parted by spaces."""
    project = work / f"{variant.replace('/', '_')}-{seed}-{digest(base)[:8]}"
    if (project / layout.METRICS).exists() or (project / JOINT_SCORES).exists():
        return project
    settings = variant.split() if "=" in variant else []
    overlay = resolve([] if settings or variant in ("default", "joint") else [variant], [])
    merge(overlay, json.loads(json.dumps(base)))
    merge(overlay, resolve([], [f"seed={seed}", *settings]))
    if variant == "joint":
        merge(overlay, {"baselines": {"methods": ["joint"]}})
    remove(project)
    create_project(project, overlay)
    if variant == "joint":
        run_pipeline(project, last="features")
        run_pipeline(project, "baseline", "baseline")
    elif settings and {setting.partition(".")[0] for setting in settings} <= FROM_TABLES:
        shutil.copytree(finished_run(work, base, "default", seed) / "data", project / "data")
        run_pipeline(project, "router", "evaluate")
    else:
        run_pipeline(project, last="evaluate")
    return project


def read_scores(project: Path) -> pd.DataFrame:
    if (project / JOINT_SCORES).exists():
        rows = pd.read_parquet(project / JOINT_SCORES).query("split == 'test'")
    else:
        rows = pd.read_parquet(project / layout.PREDICTIONS)
    return rows.set_index(["task", "id"]).sort_index()


def accuracy(scores: pd.DataFrame, default: pd.Series, images: pd.Series) -> dict[str, str]:
    """`scores` has a column for each seed; intervals are for the mean over seeds."""
    micro, tasks = 100 * scores.mean(), 100 * scores.groupby("task").mean().mean(axis=1)
    own = scores.mean(axis=1)
    gap = None if own.equals(default) else mean_interval(100 * (own - default), images)
    return {
        "Seeds": str(len(micro)),
        "Micro": f"{micro.mean():.1f}" + (f" ± {micro.std():.1f}" if len(micro) > 1 else ""),
        "Macro": f"{tasks.mean():.1f}",
        "Micro less default": "{:+.1f} [{:+.1f}, {:+.1f}]".format(*gap) if gap else "",
        **{str(task): f"{value:.1f}" for task, value in tasks.items()},
    }


def stream_metrics(projects: list[Path]) -> dict[str, str]:
    if not (projects[0] / layout.METRICS).exists():
        return {}
    runs = [json.loads((project / layout.METRICS).read_bytes()) for project in projects]
    mean = pd.json_normalize(runs).mean(numeric_only=True)
    held_out = [validation(project, task) for project in projects for task in runs[0]["tasks"]]
    return {
        "Oracle's macro": f"{mean['oracle.macro_accuracy']:.1f}",
        "Forgetting": f"{mean['forgetting']:.1f}" if "forgetting" in mean else "",
        "ECE (calibrated)": f"{mean['ece']:.3f} ({mean['confidence.ece_if_calibrated']:.3f})",
        "Validation": f"{100 * sum(held_out) / len(held_out):.1f}",
    }


def validation(project: Path, task: str) -> float:
    cell = pd.read_parquet(project / layout.cell_file(task, task), columns=["split", "top_score"])
    return cell.query("split in ('val', 'reserved')")["top_score"].mean()


def main(
    work: Path,
    data: str = typer.Option(help="As for `cvqa init`."),
    preset: list[str] = typer.Option([], help="Applied to every run."),
    settings: list[str] = typer.Option([], "--set", help="Applied to every run."),
    variant: list[str] = typer.Option(
        ["paper", "joint"], help="A preset, joint, or 'key=value key=value' changed in the default."
    ),
    seeds: int = typer.Option(3, min=1, help="Of the default, and of variants that share experts."),
    slow_seeds: int = typer.Option(3, min=1, help="Of variants that train experts of their own."),
) -> None:
    base = resolve(preset, settings)
    merge(base, {"stream": {"data": data}})
    runs = {}
    for name in dict.fromkeys(["default", *variant]):
        quick = name == "default" or {s.partition(".")[0] for s in name.split()} <= FROM_TABLES
        count = seeds if quick else min(seeds, slow_seeds)
        runs[name] = [finished_run(work, base, name, seed) for seed in range(count)]
    scores = {
        name: pd.concat([read_scores(project)["score"] for project in projects], axis=1)
        for name, projects in runs.items()
    }
    first, default = read_scores(runs["default"][0]), scores["default"].mean(axis=1)
    rows = {n: accuracy(scores[n], default, first["image"]) | stream_metrics(runs[n]) for n in runs}
    for name in ("untrained", "blind", "common"):
        if first[f"{name}_score"].notna().all():
            rows[name] = accuracy(first[[f"{name}_score"]], default, first["image"])
    print(markdown(pd.DataFrame(rows).T.fillna("")))


if __name__ == "__main__":
    typer.run(main)
