"""Fit each step's scaling, calibrator and abstention threshold on held-out rows."""

from cvqa.pipeline.project.sections import read_section, read_tasks
from cvqa.routing.calibration import Calibrations, calibrate_stream
from cvqa.routing.params import AbstainParams, AggregateParams, RouterParams
from cvqa.routing.router import Router
from cvqa.routing.tables import Tables
from cvqa.storage import layout


def main() -> None:
    tasks = read_tasks()
    steps = calibrate_stream(
        Tables(),
        [Router.load(layout.router_file(task)) for task in tasks],
        read_section("router", RouterParams),
        read_section("aggregate", AggregateParams),
        read_section("abstain", AbstainParams),
    )
    Calibrations(steps=dict(zip(tasks, steps, strict=True))).write(layout.CALIBRATION)
