"""Questions from any tasks, taken together."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cvqa.backbones.base import Proposal, State
from cvqa.backbones.device import moved
from cvqa.backbones.trunk import collate
from cvqa.core.batching import chunks
from cvqa.experts import heads
from cvqa.experts.task import Task
from cvqa.experts.vocabulary import Vocabulary

Example = tuple[Task, int]
Batch = Sequence[Example]


def examples(tasks: Sequence[Task], split: str) -> list[Example]:
    return [(task, row) for task in tasks for row in task.rows(split)]


def sample(batch: Batch, size: int) -> list[Example]:
    """Up to `size` in random order, without repeats."""
    return [batch[at] for at in torch.randperm(len(batch))[:size].tolist()]


def passes(batch: Batch, size: int) -> Iterator[Batch]:
    return chunks(batch, batch[0][0].states.most_rows(size) if batch else size)


def by_length(batch: Batch, size: int) -> Iterator[Batch]:
    return passes(sorted(batch, key=lambda example: example[0].states.length(example[1])), size)


def states(batch: Batch) -> State:
    return collate([task.states.read(row) for task, row in batch], batch[0][0].device)


def unadapted(batch: Batch) -> Tensor:
    """The frozen backbone's own features."""
    return _by_task(batch, Task.unadapted)


def pooled_images(batch: Batch) -> Tensor:
    return _by_task(batch, Task.pooled_images)


def _by_task(batch: Batch, read: Callable[[Task, Sequence[int]], Tensor]) -> Tensor:
    runs = groupby(batch, key=lambda example: example[0])
    return torch.cat([read(task, [row for _, row in run]) for task, run in runs])


def proposals(batch: Batch) -> list[list[Proposal]]:
    return [task.proposals[row] for task, row in batch]


def references(batch: Batch) -> list[list[str]]:
    return [task.references[row] for task, row in batch]


def scores(batch: Batch, vocabulary: Vocabulary) -> Tensor:
    """What each column would score, (rows, columns)."""
    found = [task.scores(vocabulary, [row])[0] for task, row in batch]
    return moved(pad_sequence(found, batch_first=True), batch[0][0].device)


def among_options(logits: Tensor, batch: Batch, vocabulary: Vocabulary) -> Tensor:
    """As wide as `scores`, even if the logits were cut from those of a batch with more options."""
    proposed, options = proposals(batch), [task.options[row] for task, row in batch]
    logits = logits[:, : len(vocabulary) + max(map(len, proposed))]
    return heads.among_options(logits, vocabulary, proposed, options)
