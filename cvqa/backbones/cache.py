"""The trunk's output on disk: a file an image, and shards of questions, read a row at a time."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from cvqa.backbones.base import Backbone, State
from cvqa.backbones.hashed_images import load_hashed_image
from cvqa.backbones.trunk import ALONG_QUESTION, Row, collate, encode_images, encode_questions
from cvqa.files import atomic, reading
from cvqa.fingerprint import code_key
from cvqa.hashing import digest
from cvqa.progress import progress_bar
from cvqa.store import store_path

Item = TypeVar("Item")

_SHARD_ROWS = 256
_BATCH = 32


class FeatureCache:
    """Runs the trunk for whatever the store lacks. Images are named by the hash of their file."""

    def __init__(self, backbone: Backbone, image_paths: Mapping[str, Path]) -> None:
        self.backbone, self._image_paths = backbone, image_paths
        params = backbone.params
        image_key = digest(
            code_key(__file__),
            code_key(inspect.getfile(type(backbone))),
            [type(backbone).__name__, backbone.source.revision],
            [params.resolution, params.lanczos_size, backbone.frozen_image_layers],
            [backbone.device.type, str(backbone.precision)],
        )
        question_key = digest(image_key, backbone.frozen_joint_layers, backbone.max_tokens)
        self.image_folder = store_path("images", image_key[:16])
        self.question_folder = store_path("questions", question_key[:16])

    def states(self, images: Sequence[str], questions: Sequence[str], label: str) -> "TaskStates":
        """The states of one task's rows. Its shards, and so its bits, depend on no other task."""
        order = sorted(range(len(images)), key=lambda row: (len(questions[row]), images[row]))
        shards = {
            self._shard_file([(images[row], questions[row]) for row in rows]): rows
            for rows in chunks(order, _SHARD_ROWS)
        }
        missing = {path: rows for path, rows in shards.items() if not _is_whole(path)}
        self.fill_images([images[row] for rows in missing.values() for row in rows], label)
        with progress_bar(
            f"{label}: questions", sum(map(len, missing.values())), "question"
        ) as bar:
            for path, rows in missing.items():
                encoded: list[Row] = []
                for batch in chunks(rows, _BATCH):
                    seen = [self.image(images[row]) for row in batch]
                    encoded += encode_questions(self.backbone, seen, [questions[r] for r in batch])
                    bar.update(len(batch))
                _write_shard(path, encoded)
        states = TaskStates(self, images, shards)
        if states.need_images:
            self.fill_images(images, label)
        return states

    def image(self, image: str) -> Tensor:
        path = self._image_file(image)
        with reading(path, SafetensorError), safe_open(path, "pt") as file:
            return file.get_tensor("image")

    def fill_images(self, images: Sequence[str], label: str) -> None:
        missing = [image for image in sorted(set(images)) if not _is_whole(self._image_file(image))]
        # One image fills a CPU, and alone its bits cannot depend on which others were missing.
        size = 1 if self.backbone.device.type == "cpu" else _BATCH
        with (
            ThreadPoolExecutor() as pool,
            progress_bar(f"{label}: images", len(missing), "image") as bar,
        ):
            for batch in chunks(missing, size):
                encoded = encode_images(self.backbone, list(pool.map(self._open, batch)))
                for image, value in zip(batch, encoded, strict=True):
                    _save(self._image_file(image), {"image": value.contiguous()})
                bar.update(len(batch))

    def _open(self, image: str) -> Image.Image:
        return load_hashed_image(self._image_paths[image], image)

    def _image_file(self, image: str) -> Path:
        return self.image_folder / image[:2] / f"{image}.safetensors"

    def _shard_file(self, pairs: list[tuple[str, str]]) -> Path:
        return self.question_folder / f"{digest(pairs)}.safetensors"


class TaskStates:
    """Random access to a task's cached states, holding only their places in memory."""

    def __init__(
        self, cache: FeatureCache, images: Sequence[str], shards: Mapping[Path, Sequence[int]]
    ) -> None:
        self._cache, self._images = cache, images
        self._places: dict[int, tuple[Path, int, slice]] = {}
        self.need_images = False
        for path, rows in shards.items():
            with safe_open(path, "pt") as file:
                ends = [0, *accumulate(file.get_tensor("lengths").tolist())]
                self.need_images = bool(file.get_tensor("need_images"))
            for slot, row in enumerate(rows):
                self._places[row] = (path, slot, slice(ends[slot], ends[slot + 1]))

    def batch(self, rows: Sequence[int]) -> State:
        return collate([self.read(row) for row in rows], self._cache.backbone.device)

    def by_length(self, rows: Sequence[int], size: int) -> Iterator[Sequence[int]]:
        """Batches of `rows` with little padding."""
        return chunks(sorted(rows, key=self.length), size)

    def length(self, row: int) -> int:
        span = self._places[row][2]
        return span.stop - span.start

    def image(self, row: int) -> Tensor:
        """The image's own states at the cut. The store may have dropped them, if unneeded."""
        self._cache.fill_images([self._images[row]], "image")
        return self._cache.image(self._images[row])

    def read(self, row: int) -> Row:
        path, slot, span = self._places[row]
        with reading(path, SafetensorError), safe_open(path, "pt") as file:
            keys = set(file.keys()) - {"lengths", "need_images"}
            state = {k: file.get_slice(k)[span if k in ALONG_QUESTION else slot] for k in keys}
        if self.need_images:
            state["image"] = self._cache.image(self._images[row])
        return state


def chunks(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _write_shard(path: Path, rows: list[Row]) -> None:
    tensors = {
        key: (torch.cat if key in ALONG_QUESTION else torch.stack)([row[key] for row in rows])
        for key in rows[0].keys() - {"image"}
    }
    tensors["lengths"] = torch.tensor([len(row["mask"]) for row in rows])
    tensors["need_images"] = torch.tensor("image" in rows[0])
    _save(path, tensors)


def _save(path: Path, tensors: dict[str, Tensor]) -> None:
    with atomic(path) as scratch:
        save_file(tensors, scratch)


def _is_whole(path: Path) -> bool:
    """A file that was cut short counts as missing, and is made again."""
    try:
        with safe_open(path, "pt"):
            return True
    except (OSError, SafetensorError):
        return False
