"""Run cvqa beside a plain transformers and peft loop, and derive their ratio on the whole stream.

    python benchmarks/speed.py --data PATH --json

`speedup_over_plain` is measured, on a slice of three tasks. All that lies under `derived` is
counted passes over measured rates. The exit status is 1 if the two sides disagree.
docs/performance.md describes the method.
"""

from pathlib import Path
from typing import Any

import typer
from timing import command
from timing.agreement import compare
from timing.clock import Ledger, hardware, seconds_at
from timing.command import announce, store_at
from timing.counts import cvqa_passes, floor_passes, plain_passes
from timing.latency import time_predictions
from timing.plain_loop import PlainLoop
from timing.random_models import random_vilt
from timing.rates import cvqa_rates, plain_rates, time_floor
from timing.repro import repro
from timing.stock import StockBlip, StockVilt, load_blip
from timing.workload import Stream

from cvqa.backbones.base import Backbone
from cvqa.core.errors import CvqaError
from cvqa.pipeline.create import create_project
from cvqa.pipeline.dvc_file import run_pipeline
from cvqa.storage import layout

VILT_SAMPLE = 8
LATENCY_IMAGES = 16


def run_slice(
    project: Path, overlay: dict[str, Any], backbone: Backbone
) -> tuple[Stream, dict[str, Any]]:
    """Both sides run in this process, and load their models on the clock."""
    ledger, params = Ledger(), create_project(project, overlay)
    announce("cvqa")
    with store_at(project / "empty-store"), ledger.timing("cvqa", 1):
        run_pipeline(project, last="model")
    announce("the plain loop")
    stream = Stream(project, params)
    with ledger.timing("plain", 1):
        loop = PlainLoop(StockBlip(backbone), stream, params)
        answered, confidence = loop.run()
    if (counted := plain_passes(stream)) != (made := dict(loop.ledger.passes)):
        raise CvqaError(f"the plain loop made the passes {made}, but the count is {counted}.")
    return stream, {
        **stream.size(),
        "seconds": dict(ledger.seconds),
        "speedup": ledger.seconds["plain"] / ledger.seconds["cvqa"],
        "plain_passes": made,
        "plain_rates": loop.ledger.rates(),
        "agreement": compare(project, loop, answered, confidence, backbone.precision),
    }


def run_through_dvc(project: Path, overlay: dict[str, Any], plain: float) -> dict[str, Any]:
    """Every stage, each in a process of its own."""
    announce("cvqa, through DVC")
    create_project(project, overlay)
    with store_at(project.with_name("dvc-store")):
        stages = repro(project)
    seconds = sum(stages.values())
    return {"seconds": seconds, "speedup": plain / seconds, "stage_seconds": stages}


def derive(whole: Stream, rates: dict[str, dict[str, float]], overhead: float) -> dict[str, float]:
    plain = seconds_at(plain_passes(whole), rates["plain"])
    ours = seconds_at(cvqa_passes(whole), rates["cvqa"]) + overhead
    return {"plain_seconds": plain, "cvqa_seconds": ours, "speedup_over_plain": plain / ours}


def measure(work: Path, overlay: dict[str, Any], rows: int, dvc: bool) -> dict[str, Any]:
    params = create_project(work / "whole", overlay)
    backbone = load_blip(params)
    machine = hardware(backbone.device)
    announce("reading the data")
    run_pipeline(work / "whole", last="stream")
    whole, table = Stream(work / "whole", params), work / "questions" / "slice.jsonl"
    sliced = {"stream": {"data": str(table), "tasks": whole.write_slice(table, rows)}}
    stream, on_slice = run_slice(work / "slice", overlay | sliced, backbone)
    plain, ours = on_slice["seconds"]["plain"], on_slice["seconds"]["cvqa"]
    if dvc:
        on_slice["through_dvc"] = run_through_dvc(work / "dvc", overlay | sliced, plain)
        ours = on_slice["through_dvc"]["seconds"]

    announce("predictions")
    stock, images = StockBlip(backbone), min(rows, LATENCY_IMAGES)
    latency = time_predictions(work / "slice" / layout.MODEL, stock, whole, images)
    announce("rates")
    sample, floor = whole.sample(min(rows, params.expert.batch_size)), Ledger()
    time_floor(stock, sample, params.expert.batch_size, floor)
    blip = {"plain": on_slice.pop("plain_rates"), "cvqa": cvqa_rates(backbone, sample, params)}
    other, few = random_vilt(backbone, work / "vilt"), sample[:VILT_SAMPLE]
    vilt = {
        "plain": plain_rates(StockVilt(other), few, params),
        "cvqa": cvqa_rates(other, few, params),
    }

    # What the slice took beyond its passes: DVC, start-up, routers and the report.
    beyond = ours - seconds_at(cvqa_passes(stream), blip["cvqa"])
    overhead = max(beyond, 0) * len(whole.tasks) / len(stream.tasks)
    return {
        "speedup_over_plain": on_slice["speedup"],
        "results_agree": on_slice["agreement"]["agree"],
        "hardware": machine,
        "backbone": {**params.backbone.model_dump(), "revision": backbone.source.revision},
        "measured": {
            "slice": on_slice,
            "prediction": latency,
            "passes_per_second": {"floor": floor.rates(), "blip": blip, "vilt": vilt},
        },
        "derived": {
            **whole.size(),
            "passes": {"plain": plain_passes(whole), "cvqa": cvqa_passes(whole)},
            "cvqa_overhead_seconds": overhead,
            "floor_seconds": seconds_at(floor_passes(whole), floor.rates()),
            "blip": derive(whole, blip, overhead),
            "vilt": derive(whole, vilt, overhead),
        },
    }


def main(
    data: command.Data = None,
    rows: int = typer.Option(32, min=8, help="Questions of each of the slice's three tasks."),
    backbone: command.Blip = command.DEFAULT_BLIP,
    precision: command.Precision = "auto",
    resolution: command.Resolution = None,
    dvc: bool = typer.Option(True, help="Also run the slice through DVC, to time its overhead."),
    as_json: command.AsJson = False,
) -> None:
    overlay = command.overlay_for(data, backbone, precision, resolution)
    results = command.run_and_print(lambda work: measure(work, overlay, rows, dvc), as_json)
    if not results["results_agree"]:
        raise SystemExit("error: cvqa and the plain loop disagree.")


if __name__ == "__main__":
    typer.run(main)
