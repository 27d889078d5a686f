"""The router: a small network from a question's features to a weight for each expert."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from cvqa.files import FORMAT_VERSION, atomic, check_format, reading
from cvqa.routing.tables import Floats

_INITIAL_SPREAD = 0.02
_DROPOUT = 0.1


class Router(nn.Module):
    def __init__(self, width: int, hidden: Sequence[int], experts: Sequence[str]) -> None:
        super().__init__()
        self.width, self.hidden, self.experts = width, list(hidden), list(experts)
        self.body = nn.Sequential()
        for size in hidden:
            self.body.extend(
                [_linear(width, size), nn.LayerNorm(size), nn.Dropout(_DROPOUT), nn.ReLU()]
            )
            width = size
        self.output = _linear(width, len(experts))
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.output(self.body(inputs))

    @torch.no_grad()
    def weights(self, inputs: Floats) -> Floats:
        """(rows, experts), each row summing to 1."""
        return self(torch.tensor(inputs, dtype=torch.float32)).double().softmax(-1).numpy()

    @torch.no_grad()
    def start_from(self, earlier: "Router") -> None:
        """Take over the router of the step before. The new expert's row stays random."""
        self.body.load_state_dict(earlier.body.state_dict())
        self.output.weight[: len(earlier.experts)] = earlier.output.weight
        self.output.bias[: len(earlier.experts)] = earlier.output.bias

    def save(self, path: Path) -> None:
        shape = {"width": self.width, "hidden": self.hidden, "experts": self.experts}
        # One entry, because safetensors writes several in an order that differs between runs.
        notes = {"cvqa": json.dumps({"format_version": FORMAT_VERSION, **shape})}
        with atomic(path) as scratch:
            save_file(self.state_dict(), scratch, notes)

    @classmethod
    def load(cls, path: Path) -> Self:
        with reading(path, SafetensorError, KeyError, RuntimeError):
            with safe_open(path, "pt") as file:
                shape = json.loads(file.metadata()["cvqa"])
            check_format(path, shape.pop("format_version"))
            with torch.random.fork_rng(devices=[]):
                router = cls(**shape)
            router.load_state_dict(load_file(path))
        return router


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=_INITIAL_SPREAD)
    nn.init.zeros_(layer.bias)
    return layer
