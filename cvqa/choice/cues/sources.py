"""Opening the source of cues that the parameters name."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import torch

from cvqa.choice.cues.cue import CueSource, Request
from cvqa.choice.cues.endpoint import Endpoint
from cvqa.choice.cues.local import LocalModel
from cvqa.choice.cues.params import CueParams
from cvqa.choice.cues.replies import Replies
from cvqa.choice.cues.user_file import CueFile
from cvqa.choice.cues.wordings import template_cues


@contextmanager
def open_source(
    params: CueParams,
    replies: Replies,
    in_use: Sequence[Request],
    hardware: tuple[torch.device, torch.dtype],
) -> Iterator[CueSource]:
    if params.source == "templates":
        yield template_cues
    elif params.source == "file":
        file = CueFile(Path(params.file or "").expanduser())
        if note := file.unmatched(in_use):
            print(f"warning: {note}", file=sys.stderr)
        yield file
    else:
        writer = (
            Endpoint(params.endpoint, params.prompt)
            if params.source == "endpoint"
            else LocalModel(params.local, params.prompt, *hardware)
        )
        with closing(writer):
            yield partial(replies.cues, writer)
