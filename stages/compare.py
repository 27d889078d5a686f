"""Measure our model on rare answers, and beside the baselines that `baselines.methods` names."""

from pathlib import Path

from cvqa.analysis.comparison.compare import compare
from cvqa.analysis.comparison.results import DETAILS_FILE
from cvqa.analysis.params import LongTailParams
from cvqa.baselines.params import BaselineParams
from cvqa.pipeline.sections import read_section, read_tasks
from cvqa.routing.params import AggregateParams, RouterParams
from cvqa.storage import layout
from cvqa.storage.files import write_json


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
