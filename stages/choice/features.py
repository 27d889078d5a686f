"""Run the frozen backbone over each question and its options."""

from cvqa.backbones.params import BackboneParams
from cvqa.backbones.sources import pin
from cvqa.choice.features import describe_questions
from cvqa.pipeline.jobs.estimate import estimate_features
from cvqa.pipeline.jobs.params import ComputeParams
from cvqa.pipeline.jobs.probe import probe
from cvqa.pipeline.jobs.work import open_workbench
from cvqa.pipeline.project.sections import read_section
from cvqa.storage import layout
from cvqa.storage.parquet import read_table, write_table


def main() -> None:
    backbone = read_section("backbone", BackboneParams)
    bench = open_workbench(
        pin(backbone.name, backbone.revision).revision, images=layout.CHOICE_DATA
    )
    rows = read_table(layout.CHOICE_QUESTIONS)
    images, questions = rows["image"].to_pylist(), rows["question"].to_pylist()
    if unseen := bench.cache.missing_images(images):
        estimate = estimate_features(probe(bench.cache, questions, 1), len(unseen), len(rows))
        print(estimate.describe(), "Options and cues come on top.", flush=True)
        if read_section("compute", ComputeParams).check_disk:
            estimate.check_disk()
    table = describe_questions(bench, rows)
    write_table(layout.CHOICE_FEATURES, table, revision=bench.source.revision)
