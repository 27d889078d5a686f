"""Answer the test rows at every step, and write the metrics and their plots."""

from cvqa.evaluation.plots import write_plots
from cvqa.evaluation.predictions import predict_stream
from cvqa.evaluation.summary import abstention, effective_reliability, summarize
from cvqa.files import read_record, write_json
from cvqa.parquet import write_table
from cvqa.project import layout
from cvqa.project.sections import read_section, read_tasks
from cvqa.routing.calibration import Calibration
from cvqa.routing.params import AggregateParams, RouterParams
from cvqa.routing.router import Router
from cvqa.routing.tables import Tables


def main() -> None:
    tasks, steps = read_tasks(), read_record(layout.CALIBRATION)["steps"]
    calibrations = [Calibration.from_json(steps[task]) for task in tasks]
    predictions = predict_stream(
        Tables(),
        [Router.load(layout.router_file(task)) for task in tasks],
        calibrations,
        read_section("router", RouterParams).inputs,
        read_section("aggregate", AggregateParams).top_k,
    )
    write_table(layout.PREDICTIONS, predictions, tasks=tasks)
    metrics = summarize(predictions, tasks)
    if thresholds := calibrations[-1].cost_thresholds:
        metrics["confidence"]["effective_reliability"] = effective_reliability(
            predictions, thresholds
        )
    if calibrations[-1].threshold:
        metrics["abstention"] = abstention(predictions)
    write_json(layout.METRICS, metrics)
    write_plots(layout.PLOTS, predictions, tasks)
