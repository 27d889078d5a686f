"""Write and measure the cues of the training questions, and those that the studies need."""

from functools import partial

import torch

from cvqa.backbones.device import choose_device, choose_precision
from cvqa.backbones.params import BackboneParams
from cvqa.backbones.sources import pin
from cvqa.choice.cues.cue import Request
from cvqa.choice.cues.endpoint import Endpoint
from cvqa.choice.cues.joint_space import JointSpace
from cvqa.choice.cues.params import CueParams
from cvqa.choice.cues.replies import Replies
from cvqa.choice.cues.sources import open_source
from cvqa.choice.cues.writing import measure_cues, training_cues, unlabelled_cues
from cvqa.choice.params import ChoiceStudyParams
from cvqa.core.errors import CvqaError
from cvqa.data.rows import read_image_paths
from cvqa.pipeline.jobs.params import ComputeParams
from cvqa.pipeline.project.sections import read_section
from cvqa.storage import layout
from cvqa.storage.parquet import read_table, write_table
from cvqa.storage.reuse import keep_only


def main() -> None:
    params, studies = (
        read_section("cues", CueParams),
        read_section("choice_studies", ChoiceStudyParams),
    )
    wanted = {layout.TRAINING_CUES: params}
    if "prompts" in studies.chosen(params.model_written):
        wanted[layout.OTHER_PROMPT_CUES] = params.model_copy(update={"prompt": params.other_prompt})
    if studies.need_test_cues:
        wanted[layout.TEST_CUES] = params

    machine, (in_use, _) = hardware(), read_requests(None)
    space = JointSpace(pin(params.encoder, params.encoder_revision), *machine)
    measure, replies = partial(measure_cues, space, params.positive_weight), Replies(layout.REPLIES)
    try:
        for path, settings in wanted.items():
            requests, answers = read_requests("test" if path == layout.TEST_CUES else "train")
            with open_source(settings, replies, in_use, machine) as source:
                if path == layout.TEST_CUES:
                    written = unlabelled_cues(requests, source)
                else:
                    written = training_cues(requests, answers, source, measure, settings)
            if path != layout.TEST_CUES and not written.has_cues:
                advice = Endpoint.advice if params.source == "endpoint" else ""
                raise CvqaError(
                    f"{settings.author} gave no usable cue for any training question. {advice}"
                )
            write_table(path, written.table, author=settings.author, counts=written.counts)
    finally:
        replies.save()
    keep_only(layout.CUES, [path.name for path in (*wanted, layout.REPLIES)])
    print(f"Cues from {params.author}: {replies.asked:,} new replies of a model.")


def hardware() -> tuple[torch.device, torch.dtype]:
    device = choose_device(read_section("compute", ComputeParams).device)
    return device, choose_precision(read_section("backbone", BackboneParams).precision, device)


def read_requests(split: str | None) -> tuple[list[Request], list[int]]:
    paths = read_image_paths(layout.CHOICE_DATA)
    rows = [
        row
        for row in read_table(layout.CHOICE_QUESTIONS).to_pylist()
        if split in (None, row["split"])
    ]
    requests = [
        Request(row["id"], row["image"], paths[row["image"]], row["question"], row["options"])
        for row in rows
    ]
    return requests, [row["answer"] for row in rows]
