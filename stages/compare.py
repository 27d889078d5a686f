"""Measure our model on rare answers, and beside the baselines that `baselines.methods` names."""

from pathlib import Path

from cvqa.baselines.params import BaselineParams
from cvqa.comparison.compare import compare
from cvqa.comparison.params import LongTailParams
from cvqa.comparison.results import DETAILS_FILE
from cvqa.files import write_json
from cvqa.project import layout
from cvqa.project.sections import read_section, read_tasks
from cvqa.routing.params import AggregateParams, RouterParams


def main() -> None:
    details = compare(
        Path(),
        read_tasks(),
        read_section("baselines", BaselineParams).methods,
        read_section("router", RouterParams),
        read_section("long_tail", LongTailParams),
        calibrate=read_section("aggregate", AggregateParams).calibrate,
    )
    details.write(DETAILS_FILE)
    write_json(layout.COMPARISON, details.headline())
