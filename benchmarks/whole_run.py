"""Time the whole pipeline through DVC against the floor, and the appending of a last task.

    python benchmarks/whole_run.py --data PATH --json

One run serves both: all other tasks from an empty store, then the appended one.
docs/performance.md describes the method.
"""

from pathlib import Path
from typing import Any

import typer
from timing import command
from timing.clock import Ledger, hardware, seconds_at
from timing.command import announce, store_at
from timing.counts import floor_passes
from timing.rates import time_floor
from timing.repro import DVC_ITSELF, repro
from timing.stock import StockBlip, load_blip
from timing.workload import Stream

from cvqa.core.errors import CvqaError
from cvqa.pipeline.create import create_project
from cvqa.pipeline.dvc_file import run_pipeline
from cvqa.pipeline.params_file import update_params
from cvqa.pipeline.sections import PARAMS_FILE

NEVER_REPEATED = {"features", "tables", DVC_ITSELF}
"""These two stages compute only what is missing, so both of their runs count."""


def repeated_seconds(cold: dict[str, float], append: dict[str, float]) -> dict[str, float]:
    """The shorter run of each stage that ran twice, and that a single run would run once."""
    twice = [stage for stage in cold if stage in append and stage not in NEVER_REPEATED]
    return {stage: min(cold[stage], append[stage]) for stage in twice}


def measure(work: Path, overlay: dict[str, Any], last: str, sample_size: int) -> dict[str, Any]:
    params = create_project(work / "survey", overlay)
    others = [task for task in params.stream.tasks if task != last]
    if not 0 < len(others) < len(params.stream.tasks):
        raise CvqaError(f"--append must be one of several tasks: {', '.join(params.stream.tasks)}.")
    backbone = load_blip(params)
    machine = hardware(backbone.device)
    announce("reading the data")
    run_pipeline(work / "survey", last="stream")
    stream, project = Stream(work / "survey", params), work / "project"

    def floor_rates() -> dict[str, float]:
        announce("the floor")
        ledger = Ledger()
        time_floor(
            StockBlip(backbone), stream.sample(sample_size), params.expert.batch_size, ledger
        )
        return ledger.rates()

    rates = {"before": floor_rates()}
    create_project(project, {**overlay, "stream": {**overlay["stream"], "tasks": others}})
    with store_at(work / "dvc-store"):
        announce(f"all tasks but {last}")
        cold = repro(project)
        announce(f"appending {last}")
        update_params(project / PARAMS_FILE, {"stream": {"tasks": [*others, last]}})
        append = repro(project)
    rates["after"] = floor_rates()

    floor = sum(seconds_at(floor_passes(stream), found) for found in rates.values()) / len(rates)
    first, second = sum(cold.values()), sum(append.values())
    repeated = repeated_seconds(cold, append)
    whole = first + second - sum(repeated.values())
    return {
        "hardware": machine,
        "backbone": {**params.backbone.model_dump(), "revision": backbone.source.revision},
        **stream.size(),
        "tasks": [*others, last],
        "measured": {
            "seconds": {"cold": first, "append": second},
            "stage_seconds": {"cold": cold, "append": append},
            "floor_passes_per_second": rates,
        },
        "derived": {
            "method": "whole_seconds is cold plus append, less repeated_seconds",
            "repeated_seconds": repeated,
            "whole_seconds": whole,
            "whole_seconds_at_most": first + second,
            "floor_seconds": floor,
            "whole_over_floor": whole / floor,
            "whole_over_floor_at_most": (first + second) / floor,
            "append_over_whole": second / whole,
        },
    }


def main(
    data: command.Data = None,
    append: str = typer.Option("color", help="The task that is learned last."),
    sample: int = typer.Option(128, min=2, help="Questions, with their images, for the floor."),
    backbone: command.Blip = command.DEFAULT_BLIP,
    precision: command.Precision = "auto",
    resolution: command.Resolution = None,
    as_json: command.AsJson = False,
) -> None:
    overlay = command.overlay_for(data, backbone, precision, resolution)
    command.run_and_print(lambda work: measure(work, overlay, append, sample), as_json)


if __name__ == "__main__":
    typer.run(main)
