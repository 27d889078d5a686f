"""Timing and weighing a few rows on the backbone at hand."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from PIL import Image

from cvqa.backbones import trunk
from cvqa.backbones.cache import FeatureCache
from cvqa.backbones.device import describe_device
from cvqa.pipeline.jobs.estimate import Rates

Result = TypeVar("Result")


@torch.no_grad()
def probe(cache: FeatureCache, questions: Sequence[str], proposals: int) -> Rates:
    """On plain grey, which takes as long as any image and needs no file."""
    backbone, device = cache.backbone, cache.backbone.device

    def timed(rows: int, run: Callable[[int], Result]) -> tuple[float, Result]:
        run(1)  # The first call lays the weights out.
        started = _clock(device)
        result = run(rows)
        return (_clock(device) - started) / rows, result

    pixels = [backbone.preprocess(Image.new("RGB", (32, 32), "grey"))] * cache.image_batch
    asked = questions[: cache.question_batch]
    image, [state, *_] = timed(len(pixels), lambda n: trunk.encode_pixels(backbone, pixels[:n]))
    question, rows = timed(
        len(asked), lambda n: trunk.encode_questions(backbone, [state] * n, asked[:n])
    )
    top, _ = timed(len(rows), lambda n: backbone.top(trunk.collate(rows[:n], device)))
    untrained, _ = timed(
        len(rows), lambda n: backbone.propose(trunk.collate(rows[:n], device), proposals)
    )
    own = sum(value.nbytes for row in rows for key, value in row.items() if key != "image")
    sizes = state.nbytes, own / len(rows), backbone.width
    return Rates(image, question + untrained, top, *sizes, describe_device(device))


def _clock(device: torch.device) -> float:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()
