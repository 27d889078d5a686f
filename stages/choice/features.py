"""Run the frozen backbone over each question and its options."""

from cvqa.backbones.params import BackboneParams
from cvqa.backbones.sources import pin
from cvqa.choice.features import describe_questions
from cvqa.parquet import read_table, write_table
from cvqa.project import choice_layout
from cvqa.project.sections import read_section
from cvqa.project.workbench import Workbench
from cvqa.work.estimate import estimate_features
from cvqa.work.probe import probe


def main() -> None:
    backbone = read_section("backbone", BackboneParams)
    bench = Workbench(pin(backbone.name, backbone.revision).revision, images=choice_layout.DATA)
    rows = read_table(choice_layout.QUESTIONS)
    images, questions = rows["image"].to_pylist(), rows["question"].to_pylist()
    if unseen := bench.cache.missing_images(images):
        estimate = estimate_features(probe(bench.cache, questions, 1), len(unseen), len(rows))
        print(estimate.describe(), "Options and cues come on top.", flush=True)
        if bench.compute.check_disk:
            estimate.check_disk()
    table = describe_questions(bench, rows)
    write_table(choice_layout.FEATURES, table, revision=bench.source.revision)
