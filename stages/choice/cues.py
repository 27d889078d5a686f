"""Write and measure the cues of the training questions, and those that the studies need."""

from cvqa.backbones.device import choose_device, choose_precision
from cvqa.backbones.params import BackboneParams
from cvqa.choice.cues.params import CueParams
from cvqa.choice.cues.replies import Replies
from cvqa.choice.cues.sources import CueTables
from cvqa.choice.params import ChoiceStudyParams
from cvqa.data.rows import read_image_paths
from cvqa.pipeline.jobs.params import ComputeParams
from cvqa.pipeline.project.pins import Pins
from cvqa.pipeline.project.sections import read_section
from cvqa.storage import layout
from cvqa.storage.parquet import read_table
from cvqa.storage.pruning import keep_only


def main() -> None:
    params = read_section("cues", CueParams)
    studies = read_section("choice_studies", ChoiceStudyParams)
    wanted = {layout.TRAINING_CUES: ("train", params)}
    if "prompts" in studies.chosen(params.model_written):
        other = params.model_copy(update={"prompt": params.other_prompt})
        wanted[layout.OTHER_PROMPT_CUES] = "train", other
    if studies.need_test_cues:
        wanted[layout.TEST_CUES] = "test", params

    device = choose_device(read_section("compute", ComputeParams).device)
    precision = choose_precision(read_section("backbone", BackboneParams).precision, device)
    questions, images = read_table(layout.CHOICE_QUESTIONS), read_image_paths(layout.CHOICE_DATA)
    pins, replies = Pins(), Replies(layout.REPLIES)
    encoder, hardware = pins.cue_encoder(), (device, precision)
    pins.save()
    tables = CueTables(questions, images, replies, encoder, params.positive_weight, hardware)
    try:
        for path, (split, settings) in wanted.items():
            tables.write(path, split, settings)
    finally:
        replies.save()
    keep_only(layout.CUES, [path.name for path in (*wanted, layout.REPLIES)])
    print(f"Cues from {params.author}: {replies.asked:,} new replies of a model.")
