"""Files of the trunk's states for some questions, read a row at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor

from cvqa.backbones.base import State
from cvqa.backbones.device import ahead
from cvqa.backbones.reading import rows_in_a_pass
from cvqa.backbones.trunk import ALONG_QUESTION, QuestionState, collate, on_device, padded
from cvqa.core.batching import chunks
from cvqa.storage.tensors import read_tensors, write_tensors

SHARD_ROWS = 256


class TaskStates:
    """Random access to a task's states. Its shards are mapped, so the system pages them in and out.

    `image` gives the image's own states at the cut, for a row.
    """

    def __init__(
        self,
        shards: Mapping[Path, Sequence[int]],
        image: Callable[[int], Tensor],
        device: torch.device,
        pass_rows: int | None = None,
    ) -> None:
        self.image, self.device, self._pass_rows = image, device, pass_rows
        self._places: dict[int, tuple[dict[str, Tensor], int, slice]] = {}
        self.need_images = False
        for path, rows in shards.items():
            shard, _ = read_tensors(path, mapped=True)
            ends = [0, *accumulate(shard.pop("lengths").tolist())]
            self.need_images = bool(shard.pop("need_images"))
            for slot, row in enumerate(rows):
                self._places[row] = (shard, slot, slice(ends[slot], ends[slot + 1]))

    def batch(self, rows: Sequence[int]) -> State:
        return collate([self.read(row) for row in rows], self.device)

    def batches(self, batches: Iterable[Sequence[int]]) -> Iterator[State]:
        def prepare(rows: Sequence[int]) -> State:
            return padded([self.read(row) for row in rows], self.device)

        return (on_device(state, self.device) for state in ahead(prepare, batches, self.device))

    def passes(self, rows: Sequence[int], size: int) -> list[Sequence[int]]:
        """`rows` in pieces of `size`, or as few as the device's memory allows."""
        return list(chunks(rows, self.most_rows(size, max(map(self.length, rows), default=0))))

    def most_rows(self, size: int, longest: int = 0) -> int:
        return rows_in_a_pass(min(size, self._pass_rows or size), longest)

    def by_length(self, rows: Sequence[int], size: int) -> list[Sequence[int]]:
        """Passes with little padding."""
        return self.passes(sorted(rows, key=self.length), size)

    def length(self, row: int) -> int:
        span = self._places[row][2]
        return span.stop - span.start

    def read(self, row: int) -> QuestionState:
        shard, slot, span = self._places[row]
        state = {key: own[span if key in ALONG_QUESTION else slot] for key, own in shard.items()}
        if self.need_images:
            state["image"] = self.image(row)
        return state


def shard_rows(images: Sequence[str], questions: Sequence[str]) -> list[Sequence[int]]:
    """A task's rows by shard, with questions of like length together."""
    order = sorted(range(len(images)), key=lambda row: (len(questions[row]), images[row]))
    return list(chunks(order, SHARD_ROWS))


def write_shard(path: Path, rows: Sequence[QuestionState]) -> None:
    tensors = {
        key: (torch.cat if key in ALONG_QUESTION else torch.stack)([row[key] for row in rows])
        for key in rows[0].keys() - {"image"}
    }
    tensors["lengths"] = torch.tensor([len(row["mask"]) for row in rows])
    tensors["need_images"] = torch.tensor("image" in rows[0])
    write_tensors(path, tensors)


def write_image(path: Path, state: Tensor) -> None:
    write_tensors(path, {"image": state.contiguous()})


def read_image(path: Path) -> Tensor:
    return read_tensors(path, mapped=True)[0]["image"]
