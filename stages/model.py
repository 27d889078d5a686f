"""Gather all that prediction needs into one folder."""

from pathlib import Path
from typing import Any

from cvqa.backbones.params import BackboneParams, FeatureParams
from cvqa.experts.params import ExpertParams, TableParams
from cvqa.experts.vocabulary import read_vocabulary
from cvqa.metrics.own_rules import class_of
from cvqa.metrics.rules import rule_named
from cvqa.pipeline.project.sections import read_section, read_tasks
from cvqa.report.warnings import find_warnings
from cvqa.routing.judging import Judge
from cvqa.routing.params import AbstainParams, AggregateParams, RouterParams
from cvqa.serving.card import model_card
from cvqa.serving.manifest import Manifest, Pretrained, Role
from cvqa.serving.saving import save_model
from cvqa.serving.sources import as_calibrated, describe_source
from cvqa.storage import layout
from cvqa.storage.files import read_json, read_record
from cvqa.storage.parquet import read_notes


def main() -> None:
    stream = read_record(layout.STREAM / "summary.json")
    manifest = describe({task: stream["tasks"][task] for task in read_tasks()})
    metrics = read_json(layout.METRICS)
    buffer = read_section("router", RouterParams).buffer
    caveats = find_warnings(Path(), metrics, manifest.backbone.name, buffer)
    if stream["shared_images"]:
        caveats.append("The splits share images, so the figures are optimistic.")
    rules = {task: rule_named(found["scoring"]) for task, found in stream["tasks"].items()}
    card = model_card(manifest, metrics, rules, caveats, Judge.read(layout.CALIBRATION))
    save_model(Path(), manifest, card, layout.MODEL)


def describe(tasks: dict[str, dict[str, Any]]) -> Manifest:
    """`tasks` holds the stream's summary of each."""
    cells = (layout.cell_file(expert, task) for expert in tasks for task in tasks)
    backbone = as_calibrated(read_section("backbone", BackboneParams), cells)
    features = read_section("features", FeatureParams)
    expert = read_section("expert", ExpertParams)
    abstain = read_section("abstain", AbstainParams)
    inputs, first = read_section("router", RouterParams).inputs, next(iter(tasks))
    pooling = read_section("aggregate", AggregateParams)
    rules = (class_of(read_vocabulary(layout.EXPERTS / task).rule.name) for task in tasks)
    code = read_section("router", RouterParams).own_code, pooling.own_code, *rules
    pretrained: dict[Role, Pretrained] = {
        "backbone": pinned(backbone.name, layout.features_file(first))
    }
    if "question" in inputs:
        embeddings = layout.embeddings_file(first)
        pretrained["question_encoder"] = pinned(features.question_encoder, embeddings)
    return Manifest(
        tasks={task: summary["label"] for task, summary in tasks.items()},
        pretrained=pretrained,
        backbone=backbone,
        question_pooling=features.question_pooling,
        proposals=features.proposals if expert.takes_proposals else 0,
        own_proposals=read_section("tables", TableParams).proposals if expert.writes else 0,
        learned_options=any("with_options" in summary for summary in tasks.values()),
        router_inputs=list(inputs),
        top_k=pooling.top_k,
        pooling=pooling.pooling,
        pooling_settings=pooling.pooling_settings,
        code=sorted(set(filter(None, code))),
        risk=None if isinstance(abstain.risk, dict) else abstain.risk,
        delta=abstain.delta,
        scoring={task: summary["scoring"] for task, summary in tasks.items()},
    )


def pinned(name: str, table: Path) -> Pretrained:
    """The revision that made `table`, which need not be what `name` means by now."""
    return describe_source(name, read_notes(table)["revision"])
