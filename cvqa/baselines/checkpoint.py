"""A method's state after a step, in the store. The next step continues from it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cvqa.baselines.method import Method
from cvqa.experts.heads import new_head
from cvqa.experts.vocabulary import Vocabulary
from cvqa.storage.costs import Cost
from cvqa.storage.files import reading
from cvqa.storage.tensors import read_tensors, stored_notes, write_tensors

_KEPT = "kept."


@dataclass(frozen=True)
class Notes:
    vocabulary: dict[str, Any] | None
    trained_parameters: int
    cost: Cost
    """Of this step alone."""


def save_checkpoint(path: Path, method: Method, cost: Cost) -> None:
    count = method.trained_parameters()
    vocabulary = None if method.params.writes else method.head.vocabulary.to_record()
    tensors = _live(method) | {_KEPT + name: value for name, value in method.kept.items()}
    copies = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    write_tensors(path, copies, **asdict(Notes(vocabulary, count, cost)))


def read_checkpoint_notes(path: Path) -> Notes | None:
    """None if the file is missing or damaged."""
    if (notes := stored_notes(path)) is None:
        return None
    return Notes(**{**notes, "cost": Cost(**notes["cost"])})


@torch.no_grad()
def load_checkpoint(path: Path, method: Method, notes: Notes) -> None:
    backbone = method.backbone
    if notes.vocabulary:
        vocabulary = Vocabulary.from_record(notes.vocabulary)
        method.head = new_head(method.params, vocabulary, backbone)
    with reading(path, KeyError):
        tensors = {name: own.to(backbone.device) for name, own in read_tensors(path)[0].items()}
        for name, value in _live(method).items():
            value.copy_(tensors.pop(name))
    method.kept.clear()
    method.kept.update({name.removeprefix(_KEPT): tensors[name] for name in sorted(tensors)})


def _live(method: Method) -> dict[str, Tensor]:
    live = method.weights() | dict(method.parts.named_buffers("parts"))
    if not method.params.writes and (term := method.head.image_term):
        live |= term.named_buffers("head.image_term")
    return live
