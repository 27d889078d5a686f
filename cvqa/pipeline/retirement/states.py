"""The frozen layers' states of a retired task's kept rows, on which later experts are run."""

from collections.abc import Sequence

import torch

from cvqa.backbones import shards
from cvqa.backbones.base import Backbone
from cvqa.backbones.cache import FeatureCache
from cvqa.core.batching import chunks
from cvqa.core.errors import CvqaError, explain
from cvqa.storage import kinds
from cvqa.storage.archive import Archive
from cvqa.storage.parquet import column_matrix, read_table

_SAMPLE = 8
_TOLERANCE = 0.1  # Of the features' length: well above what bfloat16 rounds away.


def write_states(
    archive: Archive, states: shards.TaskStates, rows: Sequence[int], images: Sequence[str]
) -> None:
    """`images` is the image of each of `rows`."""
    for number, part in enumerate(chunks(rows, shards.SHARD_ROWS)):
        shards.write_shard(archive.shard(number), [states.read(row) for row in part])
    if states.need_images:
        for image, row in dict(zip(images, rows, strict=True)).items():
            shards.write_image(archive.image(image), states.image(row))


def read_states(archive: Archive, images: Sequence[str], cache: FeatureCache) -> shards.TaskStates:
    parts = enumerate(chunks(range(len(images)), archive.record["shard_rows"]))
    states = shards.TaskStates(
        {archive.shard(number): rows for number, rows in parts},
        lambda row: shards.read_image(archive.image(images[row])),
        cache.backbone.device,
        cache.pass_rows,
    )
    _check(archive, states, cache.backbone)
    return states


@torch.no_grad()
def _check(archive: Archive, states: shards.TaskStates, backbone: Backbone) -> None:
    """They cannot be made again, so today's layers must still give the features kept with them."""
    kept = torch.tensor(column_matrix(read_table(archive.features, ["fused"])["fused"])[:_SAMPLE])
    try:
        found = backbone.top(states.batch(range(len(kept)))).cpu()
        fits = bool((found - kept).norm() <= _TOLERANCE * kept.float().norm())
    except (KeyError, RuntimeError) as error:
        if explain(error):
            raise
        fits = False
    if not fits:
        raise CvqaError(
            f"the states in {archive.folder} do not give the features that were kept with them, so "
            f"no new expert can be scored on {archive.task}. Use the cvqa and libraries that "
            "retired it, or bring its files back and take it off stream.retired."
        )
    current = kinds.QUESTION_STATES.versions
    if archive.record.get("versions") != current:
        print(
            f"{archive.task} was retired with another version of the frozen layers' states. They "
            "still give the features that were kept with them, and are used as they are."
        )
