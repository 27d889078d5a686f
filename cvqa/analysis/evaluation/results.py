"""A stream's predictions and metrics: the work of the `evaluate` stage, and of `open_run`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pyarrow as pa

from cvqa.analysis.evaluation import summary
from cvqa.analysis.evaluation.blind import with_blind
from cvqa.analysis.evaluation.predictions import predict_stream
from cvqa.metrics.columns import rounded
from cvqa.routing.judging import Judge
from cvqa.routing.params import AggregateParams
from cvqa.routing.router import Router
from cvqa.routing.tables import Tables


def evaluate_stream(
    tables: Tables,
    routers: Sequence[Router],
    judge: Judge,
    inputs: Sequence[str],
    pooling: AggregateParams,
) -> tuple[pa.Table, dict[str, Any]]:
    tasks = routers[-1].experts
    found = with_blind(predict_stream(tables, routers, judge, inputs, pooling), tasks, tables.root)
    metrics = summary.summarize(found, tasks)
    if costs := judge.last.cost_thresholds:
        metrics["confidence"]["effective_reliability"] = summary.effective_reliability(found, costs)
    if all(step.familiarity for step in judge.steps.values()):
        metrics["familiarity"] = summary.familiarity(found, tasks, judge)
    if judge.can_abstain:
        metrics["abstention"] = summary.abstention(found) | {
            "thresholds": rounded({task: asdict(own) for task, own in judge.cutoffs.items()})
        }
    return found, metrics
