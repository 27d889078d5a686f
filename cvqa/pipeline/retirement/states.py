"""The trunk's states of a retired task's kept rows, on which later experts are run."""

from collections.abc import Sequence

import torch

from cvqa.backbones import shards
from cvqa.core.batching import chunks
from cvqa.storage.archive import Archive


def write_states(
    archive: Archive, states: shards.TaskStates, rows: Sequence[int], images: Sequence[str]
) -> None:
    """`images` is the image of each of `rows`."""
    for number, part in enumerate(chunks(rows, shards.SHARD_ROWS)):
        shards.write_shard(archive.shard(number), [states.read(row) for row in part])
    if states.need_images:
        for image, row in dict(zip(images, rows, strict=True)).items():
            shards.write_image(archive.image(image), states.image(row))


def read_states(
    archive: Archive, images: Sequence[str], device: torch.device, pass_rows: int | None
) -> shards.TaskStates:
    parts = enumerate(chunks(range(len(images)), archive.record["shard_rows"]))
    files = {archive.shard(number): rows for number, rows in parts}
    return shards.TaskStates(
        files, lambda row: shards.read_image(archive.image(images[row])), device, pass_rows
    )
