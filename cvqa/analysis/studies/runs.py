"""Training and testing variants with the pipeline's own functions, each of them once."""

import math
from collections.abc import Sequence

import numpy as np

from cvqa.analysis.evaluation.predictions import predict_stream
from cvqa.analysis.measures import Measures, as_oracle, measure
from cvqa.analysis.studies.params import StudyParams
from cvqa.analysis.studies.variants import RouterVariant
from cvqa.core.hashing import digest
from cvqa.metrics.bootstrap import Bootstrap
from cvqa.routing.calibration import calibrate_stream
from cvqa.routing.params import AbstainParams
from cvqa.routing.router import Router, train_routers
from cvqa.routing.tables import Tables


class RouterRuns:
    def __init__(
        self, tables: Tables, tasks: Sequence[str], project: RouterVariant, params: StudyParams
    ) -> None:
        self.tables, self.tasks, self.params = tables, list(tasks), params
        self.project, self.paper = project, project.as_in_paper()
        self.seeds = [project.router.seed + offset for offset in range(params.seeds)]
        self.orders = task_orders(tasks, params.orders)
        self.test_images = {t: tables[t].column("image", tables[t].rows("test")) for t in tasks}
        self.bootstrap = Bootstrap([i for images in self.test_images.values() for i in images])
        self._routers: dict[str, list[Router]] = {}
        self._measures: dict[str, Measures] = {}

    def over_seeds(self, variant: RouterVariant) -> list[Measures]:
        return [self._run(variant.but(seed=seed), self.tasks) for seed in self.seeds]

    def over_orders(self, variant: RouterVariant) -> list[Measures]:
        return [self._run(variant, order) for order in self.orders]

    def holds_all_rows(self, buffer: int) -> bool:
        """Whether the paper's router, with this buffer, never has to drop a training row."""
        sizes = [len(self.tables[task].rows("train")) for task in self.tasks[:-1]]
        return buffer >= len(sizes) * max(sizes, default=0)

    def _run(self, variant: RouterVariant, order: list[str]) -> Measures:
        router, aggregate = variant.router, variant.aggregate
        training = digest(router.model_dump(), order)
        key = digest(training, aggregate.model_dump(), variant.oracle)
        if training not in self._routers:
            self._routers[training] = train_routers(self.tables, order, router)
        if key not in self._measures:
            routers = self._routers[training]
            judge = calibrate_stream(self.tables, routers, router, aggregate, AbstainParams())
            found = predict_stream(self.tables, routers, judge, router.inputs, aggregate)
            # Only the project's row has a calibrator, so ECE is raw in all of them.
            found = found.drop_columns("confidence").append_column(
                "confidence", found["probability"]
            )
            found = as_oracle(found, order) if variant.oracle else found
            self._measures[key] = measure(found, order, self.bootstrap)
        return self._measures[key]


def task_orders(tasks: Sequence[str], count: int) -> list[list[str]]:
    """The given order, then distinct random ones: `count` in all, if there are that many."""
    orders, random = [list(tasks)], np.random.default_rng(0)
    while len(orders) < min(count, math.factorial(len(tasks))):
        if (order := [tasks[place] for place in random.permutation(len(tasks))]) not in orders:
            orders.append(order)
    return orders
