"""Questions from any tasks, taken together."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from cvqa.backbones.base import Proposal, State
from cvqa.backbones.trunk import collate
from cvqa.core.batching import chunks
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
    return torch.cat([task.unadapted([row]) for task, row in batch])


def proposals(batch: Batch) -> list[list[Proposal]]:
    return [task.proposals[row] for task, row in batch]


def references(batch: Batch) -> list[list[str]]:
    return [task.references[row] for task, row in batch]


def scores(batch: Batch, vocabulary: Vocabulary) -> Tensor:
    """What each column would score, (rows, columns)."""
    found = torch.cat([task.scores(vocabulary, [row]) for task, row in batch])
    return found.to(batch[0][0].device)
