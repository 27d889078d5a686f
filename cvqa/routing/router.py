"""Routers: small networks from a question's features to a weight for each expert."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from cvqa.routing.tables import Floats
from cvqa.storage.files import FORMAT_VERSION, atomic, check_format, reading

_INITIAL_SPREAD = 0.02
_DROPOUT = 0.1
_COLDEST = 1e-4


class Router(nn.Module):
    """Called with inputs (rows, width), it gives logits (rows, experts)."""

    def __init__(self, width: int, hidden: Sequence[int], experts: Sequence[str]) -> None:
        super().__init__()
        self.width, self.hidden, self.experts = width, list(hidden), list(experts)

    @torch.no_grad()
    def weights(self, inputs: Floats) -> Floats:
        """(rows, experts), each row summing to 1."""
        return self(torch.tensor(inputs, dtype=torch.float32)).double().softmax(-1).numpy()

    @torch.no_grad()
    def start_from(self, earlier: Self) -> None:
        """Take over the router of the step before. What belongs to the new expert stays random."""
        own = self.state_dict()
        for name, weight in earlier.state_dict().items():
            own[name][: len(weight)] = weight

    def save(self, path: Path) -> None:
        shape = {"width": self.width, "hidden": self.hidden, "experts": self.experts}
        [network] = [name for name, kind in NETWORKS.items() if kind is type(self)]
        # One entry, because safetensors writes several in an order that differs between runs.
        notes = json.dumps({"format_version": FORMAT_VERSION, "network": network, **shape})
        with atomic(path) as scratch:
            save_file(self.state_dict(), scratch, {"cvqa": notes})

    @staticmethod
    def load(path: Path) -> "Router":
        with reading(path, SafetensorError, KeyError, RuntimeError):
            with safe_open(path, "pt") as file:
                notes = json.loads(file.metadata()["cvqa"])
            check_format(path, notes.pop("format_version"))
            with torch.random.fork_rng(devices=[]):
                router = NETWORKS[notes.pop("network")](**notes)
            router.load_state_dict(load_file(path))
        return router.eval()


class Perceptron(Router):
    """The paper's network."""

    def __init__(self, width: int, hidden: Sequence[int], experts: Sequence[str]) -> None:
        super().__init__(width, hidden, experts)
        self.layers = nn.Sequential()
        for size in hidden:
            block = [_linear(width, size), nn.LayerNorm(size), nn.Dropout(_DROPOUT), nn.ReLU()]
            self.layers.extend(block)
            width = size
        self.layers.append(_linear(width, len(experts)))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers(inputs)


class Autoencoders(Router):
    """One autoencoder a task; the expert whose autoencoder errs least gets the most weight."""

    def __init__(self, width: int, hidden: Sequence[int], experts: Sequence[str]) -> None:
        super().__init__(width, hidden, experts)
        code = min([*hidden, max(width // 4, 1)])
        self.coders = nn.ModuleList(
            nn.Sequential(_linear(width, code), nn.ReLU(), _linear(code, width)) for _ in experts
        )

    def error(self, expert: int, inputs: Tensor) -> Tensor:
        """Squared reconstruction error of each row."""
        return (self.coders[expert](inputs) - inputs).square().sum(-1)

    def forward(self, inputs: Tensor) -> Tensor:
        return -torch.stack([self.error(place, inputs) for place in range(len(self.coders))], 1)


class Prototypes(Router):
    """Each task's mean input, frozen at its step, as in HiDe-LLaVA. It replays nothing.

    An expert's logit is the mean cosine, over the parts of the input, divided by a temperature.
    """

    directions: Tensor
    parts: Tensor

    def __init__(self, width: int, hidden: Sequence[int], experts: Sequence[str]) -> None:
        super().__init__(width, hidden, experts)
        self.register_buffer("directions", torch.zeros(len(experts), width))
        self.register_buffer("parts", torch.zeros(width, dtype=torch.long))

    def add(self, inputs: Tensor, widths: Sequence[int], temperature: float) -> None:
        """From the newest task's inputs, whose parts have these widths."""
        self.parts = torch.arange(len(widths)).repeat_interleave(torch.tensor(widths))
        scale = len(widths) * max(temperature, _COLDEST)
        self.directions[-1] = self._by_part(inputs.mean(0, keepdim=True))[0] / scale

    def forward(self, inputs: Tensor) -> Tensor:
        return self._by_part(inputs) @ self.directions.T

    def _by_part(self, inputs: Tensor) -> Tensor:
        parts = inputs.split(self.parts.bincount().tolist(), dim=1)
        return torch.cat([nn.functional.normalize(part) for part in parts], dim=1)


NETWORKS: dict[str, type[Router]] = {
    "perceptron": Perceptron,
    "autoencoders": Autoencoders,
    "prototypes": Prototypes,
}


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=_INITIAL_SPREAD)
    nn.init.zeros_(layer.bias)
    return layer
