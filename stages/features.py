"""Run the frozen models over each task, unless that has been done."""

from functools import cache, partial
from pathlib import Path

import pyarrow as pa

from cvqa.backbones import question_encoder, registry, untrained
from cvqa.backbones.params import BackboneParams, ComputeParams, FeatureParams
from cvqa.backbones.sources import pin
from cvqa.fingerprint import code_key, fingerprint
from cvqa.hashing import digest
from cvqa.parquet import matrix_column, read_table
from cvqa.project import layout
from cvqa.project.sections import read_section, read_tasks
from cvqa.project.workbench import Workbench
from cvqa.reuse import keep_only, reuse_or_compute

# Not this stage's whole fingerprint: editing the question encoder must not retrain experts.
_OWN_CODE = fingerprint(Path(__file__))["self"]


def main() -> None:
    tasks, params = read_tasks(), read_section("features", FeatureParams)
    describe(tasks, params)
    embed(tasks, params)
    for folder in (layout.FEATURES, layout.EMBEDDINGS):
        keep_only(folder, [f"{task}.parquet" for task in tasks])


def describe(tasks: list[str], params: FeatureParams) -> None:
    backbone = read_section("backbone", BackboneParams)
    bench = Workbench(pin(backbone.name, backbone.revision).revision)
    shared = [_OWN_CODE, code_key(untrained.__file__), code_key(registry.__file__), bench.identity]

    def compute(task: str, rows: pa.Table) -> pa.Table:
        return untrained.describe_task(bench.cache, rows, params.proposals, task)

    for task in tasks:
        rows = read_table(layout.task_file(task), ["id", "image", "question"])
        key = digest(shared, params.proposals, rows.to_pydict())
        path = layout.features_file(task)
        reuse_or_compute(path, key, partial(compute, task, rows), revision=bench.source.revision)


def embed(tasks: list[str], params: FeatureParams) -> None:
    source = pin(params.question_encoder, params.question_encoder_revision)
    shared = [
        _OWN_CODE,
        code_key(question_encoder.__file__),
        source.revision,
        params.question_pooling,
    ]

    @cache
    def encoder() -> question_encoder.QuestionEncoder:
        device = read_section("compute", ComputeParams).device
        return question_encoder.QuestionEncoder(source, params.question_pooling, device)

    def compute(rows: pa.Table) -> pa.Table:
        vectors = encoder().embed(rows["question"].to_pylist())
        return pa.table({"id": rows["id"], "question": matrix_column(vectors)})

    for task in tasks:
        rows = read_table(layout.task_file(task), ["id", "question"])
        key, path = digest(shared, rows.to_pydict()), layout.embeddings_file(task)
        reuse_or_compute(path, key, partial(compute, rows), revision=source.revision)
