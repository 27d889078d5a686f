"""Calibration and abstention over several draws of a finished project's calibration rows.

    python benchmarks/calibration.py PROJECT --draws 5 --risk 0.2

No expert or router has seen a reserved or a test image. A draw deals those images again between
the two splits, in the same numbers; the first draw is the project's own.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import typer
from markdown_table import markdown

from cvqa.analysis.evaluation.predictions import predict_stream
from cvqa.metrics.calibration import brier_score, ece_if_calibrated, expected_calibration_error
from cvqa.metrics.selective import risk_coverage_area
from cvqa.pipeline.params import Params, read_params
from cvqa.routing.calibration import calibrate_stream
from cvqa.routing.params import AbstainParams
from cvqa.routing.router import Router
from cvqa.routing.tables import Tables
from cvqa.storage import layout

VARIANTS = {
    "No calibration": {"calibrate": False},
    "Calibrator alone": {"calibrate": True, "selector": False},
    "With selectors": {"calibrate": True, "selector": True},
}


def dealt(project: Path, tasks: list[str], draw: int) -> Tables:
    tables = Tables(project)
    rows = {name: tables[name].rows("reserved", "test") for name in tasks}
    images = {name: tables[name].column("image", rows[name]) for name in tasks}
    split = {i: s for n in tasks for i, s in zip(images[n], tables[n].splits[rows[n]], strict=True)}
    if draw:
        # Within the images that each task is the first to hold, so that its shares stay.
        first = pd.Series({image: name for name in reversed(tasks) for image in images[name]})
        deal = np.random.default_rng(draw).permutation
        split = (
            pd.Series(split).groupby(first).transform(lambda own: deal(own.to_numpy())).to_dict()
        )
        for name in tasks:
            tables[name].splits[rows[name]] = [split[image] for image in images[name]]
    return tables


def answers(tables: Tables, params: Params, variant: str, abstain: AbstainParams) -> pd.DataFrame:
    routers = [Router.load(tables.root / layout.router_file(task)) for task in params.stream.tasks]
    pooling = params.aggregate.model_copy(update=VARIANTS[variant])
    judge = calibrate_stream(
        tables, routers, params.router, pooling, abstain, with_familiarity=abstain.unfamiliar
    )
    return predict_stream(tables, routers, judge, params.router.inputs, pooling).to_pandas()


def excess(rows: pd.DataFrame) -> float:
    pair = rows["confidence"], rows["score"]
    return (expected_calibration_error(*pair) or 0) - (ece_if_calibrated(*pair) or 0)


def main(project: Path, draws: int = 5, risk: float = 0.2) -> None:
    params = read_params(project)
    overall, by_task, abstaining = [], [], []
    for draw in range(draws):
        tables = dealt(project, params.stream.tasks, draw)
        for variant in VARIANTS:
            rows = answers(tables, params, variant, AbstainParams())
            pair = rows["confidence"], rows["score"]
            overall.append(
                {
                    "variant": variant,
                    "ECE": expected_calibration_error(*pair),
                    "Above the ideal": excess(rows),
                    "Brier": brier_score(*pair),
                    "Area under risk": risk_coverage_area(*pair),
                    "Its least": risk_coverage_area(rows["score"], rows["score"]),
                }
            )
            by_task.append({"variant": variant, **{t: excess(r) for t, r in rows.groupby("task")}})
        rows = answers(tables, params, "With selectors", AbstainParams(risk=risk, unfamiliar=True))
        answered = rows[~rows["abstained"]]
        abstaining.append(
            {"Coverage": len(answered) / len(rows), "Risk": 1 - answered["score"].mean()}
        )
    for found in (overall, by_task):
        print(markdown(pd.DataFrame(found).groupby("variant", sort=False).mean().round(4)), "\n")
    print(f"At a risk of {risk}, by draw:", markdown(pd.DataFrame(abstaining).T.round(3)), sep="\n")


if __name__ == "__main__":
    typer.run(main)
