"""Timing and weighing a few rows on the backbone at hand."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from cvqa.backbones import trunk
from cvqa.backbones.cache import FeatureCache
from cvqa.work.estimate import Rates

Result = TypeVar("Result")


@torch.no_grad()
def probe(
    cache: FeatureCache, images: Sequence[str], questions: Sequence[str], proposals: int
) -> Rates:
    backbone, device = cache.backbone, cache.backbone.device

    def timed(rows: int, run: Callable[[int], Result]) -> tuple[float, Result]:
        run(1)  # The first call lays the weights out.
        started = time.perf_counter()
        result = run(rows)
        if device.type != "cpu":
            torch.accelerator.synchronize()
        return (time.perf_counter() - started) / rows, result

    pixels, asked = cache.pixels(images[: cache.image_batch]), questions[: cache.question_batch]
    image, [state, *_] = timed(len(pixels), lambda n: trunk.encode_pixels(backbone, pixels[:n]))
    question, rows = timed(
        len(asked), lambda n: trunk.encode_questions(backbone, [state] * n, asked[:n])
    )
    top, _ = timed(len(rows), lambda n: backbone.top(trunk.collate(rows[:n], device)))
    untrained, _ = timed(
        len(rows), lambda n: backbone.propose(trunk.collate(rows[:n], device), proposals)
    )
    own = sum(value.nbytes for row in rows for key, value in row.items() if key != "image")
    return Rates(image, question + untrained, top, state.nbytes, own / len(rows), backbone.width)
