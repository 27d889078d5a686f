"""Gather all that prediction needs into one folder."""

from cvqa.backbones.params import BackboneParams
from cvqa.pipeline.project.sections import read_section
from cvqa.report.choice.warnings import caveats
from cvqa.serving.card import choice_card
from cvqa.serving.manifest import MIXTURE, ChoiceManifest
from cvqa.serving.saving import gather
from cvqa.serving.sources import describe_source
from cvqa.storage import layout
from cvqa.storage.files import read_json, read_record
from cvqa.storage.parquet import read_notes


def main() -> None:
    backbone = read_section("backbone", BackboneParams)
    weights = describe_source(backbone.name, read_notes(layout.CHOICE_FEATURES)["revision"])
    manifest = ChoiceManifest(pretrained={"backbone": weights}, backbone=backbone)
    metrics = read_json(layout.CHOICE_METRICS)
    notes = list(caveats(read_record(layout.CHOICE_SUMMARY), metrics, backbone.name))
    card = choice_card(manifest, metrics, notes)
    gather({MIXTURE: layout.MIXTURE}, manifest, card, layout.MODEL)
