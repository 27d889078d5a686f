"""Gather all that prediction needs into one folder."""

from cvqa.backbones.params import BackboneParams
from cvqa.files import read_json, read_record
from cvqa.parquet import read_notes
from cvqa.project import choice_layout, layout
from cvqa.project.sections import read_section
from cvqa.report.choice.warnings import caveats
from cvqa.serving.card import choice_card
from cvqa.serving.manifest import MIXTURE, ChoiceManifest
from cvqa.serving.saving import gather
from cvqa.serving.sources import describe_source


def main() -> None:
    backbone = read_section("backbone", BackboneParams)
    weights = describe_source(backbone.name, read_notes(choice_layout.FEATURES)["revision"])
    manifest = ChoiceManifest(pretrained={"backbone": weights}, backbone=backbone)
    metrics = read_json(choice_layout.METRICS)
    notes = list(caveats(read_record(choice_layout.SUMMARY), metrics, backbone.name))
    card = choice_card(manifest, metrics, notes)
    gather({MIXTURE: choice_layout.MIXTURE}, manifest, card, layout.MODEL)
