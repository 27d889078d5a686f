"""Compare recipes and ablations on one data set, over several seeds.

    python benchmarks/recipes.py WORK --data PATH --variant default --variant paper --seeds 3

Each run is an ordinary project in WORK, and a finished one is not run again. The table
is of test rows: it describes recipes, and must not be used to choose one.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import pandas as pd
import typer

from cvqa.core.hashing import digest
from cvqa.metrics.intervals import paired_interval
from cvqa.pipeline.project.create import create_project
from cvqa.pipeline.project.presets import merge, resolve
from cvqa.pipeline.project.stages import run_pipeline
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
    merge(overlay, resolve([], [f"expert.seed={seed}", f"router.seed={seed}", *settings]))
    if variant == "joint":
        merge(overlay, {"baselines": {"methods": ["joint"]}})
    remove(project)
    create_project(project, overlay)
    if variant == "joint":
        run_pipeline(project, last="features")
        run_pipeline(project, "baseline", "baseline")
    elif settings and {setting.partition(".")[0] for setting in settings} <= FROM_TABLES:
        shutil.copytree(finished_run(work, base, "default", seed) / "data", project / "data")
        run_pipeline(project, "steps", "evaluate")
    else:
        run_pipeline(project, last="evaluate")
    return project


def read_scores(project: Path) -> pd.DataFrame:
    if (project / JOINT_SCORES).exists():
        rows = pd.read_parquet(project / JOINT_SCORES).query("split == 'test'")
    else:
        rows = pd.read_parquet(project / layout.PREDICTIONS)
    return rows.set_index(["task", "id"]).sort_index()


def describe(name: str, scores: pd.DataFrame, default: pd.Series, images: pd.Series) -> list[str]:
    """`scores` has a column for each seed; intervals are for the mean over seeds."""
    micro, macro = 100 * scores.mean(), 100 * scores.groupby("task").mean().mean()
    gap = paired_interval(100 * scores.mean(axis=1), 100 * default, images)
    spread = f" ± {micro.std():.1f}" if len(micro) > 1 else ""
    difference = "{:+.1f} [{:+.1f}, {:+.1f}]".format(*gap) if gap and name != "default" else ""
    return [name, str(len(micro)), f"{micro.mean():.1f}{spread}", f"{macro.mean():.1f}", difference]


def stream_metrics(projects: list[Path]) -> list[str]:
    if not (projects[0] / layout.METRICS).exists():
        return []
    runs = [json.loads((project / layout.METRICS).read_bytes()) for project in projects]
    mean = pd.json_normalize(runs).mean(numeric_only=True)
    forgetting = f"{mean['forgetting']:.1f} / {mean['weighted_forgetting']:.1f}"
    return [forgetting, f"{mean['ece']:.3f} ({mean['confidence.ece_if_calibrated']:.3f})"]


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
    rows = [
        [*describe(n, scores[n], default, first["image"]), *stream_metrics(runs[n])] for n in runs
    ]
    for name in ("untrained", "common"):
        if first[f"{name}_score"].notna().all():
            rows.append(describe(name, first[[f"{name}_score"]], default, first["image"]))
    head = ["", "Seeds", "Micro", "Macro", "Micro less default", "Forgetting", "ECE (calibrated)"]
    for row in (head, ["---"] * len(head), *rows):
        print("| " + " | ".join(row + [""] * (len(head) - len(row))) + " |")


if __name__ == "__main__":
    typer.run(main)
