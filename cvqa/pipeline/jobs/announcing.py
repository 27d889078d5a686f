"""Saying what long work will cost before it starts, and refusing what the disk cannot hold."""

from collections.abc import Collection, Iterator, Sequence
from random import Random

import pyarrow.compute as pc

from cvqa.pipeline.jobs.estimate import (
    Forecast,
    Rates,
    TaskSize,
    estimate_features,
    estimate_stream,
)
from cvqa.pipeline.jobs.work import Work
from cvqa.pipeline.jobs.workers import Workers
from cvqa.pipeline.project.params import Params, read_params
from cvqa.routing.needs import describe_needs
from cvqa.storage import layout
from cvqa.storage.parquet import read_table

_SAMPLE = 128


def announce(
    work: Work, workers: Workers, experts: Collection[str], cells: Collection[tuple[str, str]] = ()
) -> None:
    """Of training `experts` and filling their cells and `cells`, with any states that they lack."""
    tasks = (params := read_params()).stream.tasks
    due = {(e, t) for e in tasks for t in tasks if e in experts or t in experts} | set(cells)
    involved = sorted({task for _, task in due})
    [lacking] = workers.run(work.lacking_states, [(involved,)], "Counting", "job")
    proposals = params.features.proposals
    columns = (read_table(layout.task_file(task), ["question"])["question"] for task in involved)
    rates = measure_rates(work, workers, [q for own in columns for q in own.to_pylist()], proposals)
    sizes = {t: TaskSize.of(read_table(layout.task_file(t), ["split", "answers"])) for t in tasks}
    settings = {task: params.for_task(task).expert for task in tasks}, params.tables
    estimate = estimate_stream(
        estimate_features(rates, *lacking), rates, sizes, experts, due, *settings
    )
    declare(estimate, work, workers, *_about_risk(params))


def _about_risk(params: Params) -> Iterator[str]:
    if params.abstain.risk and not params.stream.retired:
        sizes = {}
        for task in params.stream.tasks:
            rows = read_table(layout.task_file(task), ["image", "split"])
            held = rows.filter(pc.field("split") == "val")
            sizes[task] = len(held), len(held["image"].unique())
        yield describe_needs(sizes, params.expert.reserved_share, params.router, params.abstain)


def measure_rates(work: Work, workers: Workers, questions: Sequence[str], proposals: int) -> Rates:
    sample = Random(0).sample(questions, min(len(questions), _SAMPLE))
    [rates] = workers.run(work.rates, [(sample, proposals)], "Measuring", "job")
    print(f"Running on {rates.device}.")
    return rates


def declare(estimate: Forecast, work: Work, workers: Workers, *remarks: str) -> None:
    print(estimate.describe(workers.count), *remarks, flush=True)
    if work.compute.check_disk:
        estimate.check_disk()
