"""Write and measure the cues of the training questions, and those that the studies need."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import torch

from cvqa.backbones.device import choose_device, choose_precision
from cvqa.backbones.params import BackboneParams
from cvqa.backbones.sources import pin
from cvqa.choice.cues.cue import CueSource, Request
from cvqa.choice.cues.endpoint import Endpoint
from cvqa.choice.cues.joint_space import JointSpace
from cvqa.choice.cues.local import LocalModel
from cvqa.choice.cues.params import CueParams
from cvqa.choice.cues.replies import ADVICE, Replies
from cvqa.choice.cues.user_file import CueFile
from cvqa.choice.cues.wordings import template_cues
from cvqa.choice.cues.writing import measure_cues, training_cues, unlabelled_cues
from cvqa.choice.params import ChoiceStudyParams
from cvqa.data.rows import read_image_paths
from cvqa.errors import CvqaError
from cvqa.parquet import read_table, write_table
from cvqa.project import choice_layout as layout
from cvqa.project.sections import read_section
from cvqa.reuse import keep_only
from cvqa.work.params import ComputeParams


def main() -> None:
    params, studies = (
        read_section("cues", CueParams),
        read_section("choice_studies", ChoiceStudyParams),
    )
    wanted = {layout.TRAINING_CUES: params}
    if "prompts" in studies.chosen(params.model_written):
        other = "minimal" if params.prompt == "full" else "full"
        wanted[layout.OTHER_PROMPT_CUES] = params.model_copy(update={"prompt": other})
    if studies.need_test_cues:
        wanted[layout.TEST_CUES] = params

    space = JointSpace(pin(params.encoder, params.encoder_revision), *hardware())
    measure, replies = partial(measure_cues, space, params.positive_weight), Replies(layout.REPLIES)
    try:
        for path, settings in wanted.items():
            requests, answers = read_requests("test" if path == layout.TEST_CUES else "train")
            with open_source(settings, replies) as source:
                if path == layout.TEST_CUES:
                    written = unlabelled_cues(requests, source)
                else:
                    written = training_cues(requests, answers, source, measure, settings)
            if path != layout.TEST_CUES and written.counts["empty_questions"] == len(requests):
                advice = ADVICE if params.source == "endpoint" else ""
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
    paths = read_image_paths(layout.DATA)
    rows = [
        row for row in read_table(layout.QUESTIONS).to_pylist() if split in (None, row["split"])
    ]
    requests = [
        Request(row["id"], row["image"], paths[row["image"]], row["question"], row["options"])
        for row in rows
    ]
    return requests, [row["answer"] for row in rows]


@contextmanager
def open_source(params: CueParams, replies: Replies) -> Iterator[CueSource]:
    if params.source == "templates":
        yield template_cues
    elif params.source == "file":
        file = CueFile(Path(params.file or "").expanduser())
        if note := file.unmatched(read_requests(None)[0]):
            print(f"warning: {note}", file=sys.stderr)
        yield file
    else:
        writer = (
            Endpoint(params.endpoint, params.prompt)
            if params.source == "endpoint"
            else LocalModel(params.local, params.prompt, *hardware())
        )
        with closing(writer):
            yield partial(replies.cues, writer)
