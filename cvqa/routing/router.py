"""The router of one step: a method, and the state that it has reached."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file
from scipy.special import softmax

from cvqa.core.errors import CvqaError
from cvqa.core.hashing import derive_seed
from cvqa.core.plugins import build
from cvqa.routing.examples import RouterExamples
from cvqa.routing.interfaces import RouterMethod, State
from cvqa.routing.networks import Autoencoders, Perceptron, Prototypes
from cvqa.routing.params import NETWORK_OF_KIND, RouterParams
from cvqa.routing.tables import Floats, Tables
from cvqa.storage.files import FORMAT_VERSION, atomic, check_format, reading

_OWN = {"perceptron": Perceptron(), "autoencoders": Autoencoders(), "prototypes": Prototypes()}


@dataclass(frozen=True)
class Router:
    network: str
    """One of cvqa's own, or the name of a user's class."""
    settings: dict[str, Any]
    method: RouterMethod
    width: int
    experts: list[str]
    state: State

    def weights(self, inputs: Floats) -> Floats:
        """(rows, experts), each row summing to 1."""
        if not len(inputs):
            return np.zeros((0, len(self.experts)))
        logits = np.asarray(self.method.logits(self.state, inputs.astype(np.float32)), np.float64)
        if logits.shape != (wanted := (len(inputs), len(self.experts))):
            raise CvqaError(
                f"the router {self.network} gave logits of {logits.shape}, not {wanted}."
            )
        if not np.isfinite(logits.max(axis=1)).all():
            raise CvqaError(f"the router {self.network} gave logits that are NaN or infinite.")
        return softmax(logits, axis=1)

    def save(self, path: Path) -> None:
        notes = {key: getattr(self, key) for key in ("network", "settings", "width", "experts")}
        with atomic(path) as scratch:
            # One entry, because safetensors writes several in an order that differs between runs.
            stamp = json.dumps({"format_version": FORMAT_VERSION, **notes})
            save_file(self.state, scratch, {"cvqa": stamp})

    @classmethod
    def load(cls, path: Path) -> Self:
        with reading(path, SafetensorError, KeyError):
            with safe_open(path, "numpy") as file:
                notes = json.loads(file.metadata()["cvqa"])
            check_format(path, notes["format_version"])
            network, settings = notes["network"], notes.get("settings", {})
            shape, state = (notes["width"], notes["experts"]), load_file(path)
        return cls(network, settings, router_method(network, settings), *shape, state)


def router_method(network: str, settings: Mapping[str, Any]) -> RouterMethod:
    base: Any = RouterMethod
    return _OWN.get(network) or build("routers", network, base, settings, "router.settings")


def train_router(examples: RouterExamples, earlier: Router | None, params: RouterParams) -> Router:
    network = NETWORK_OF_KIND.get(params.kind, params.kind)
    method = router_method(network, params.settings)
    seeded = params.model_copy(update={"seed": derive_seed(params.seed, examples.seen[-1])})
    # Copies, so that a method may change them without reaching an earlier step.
    before = {name: array.copy() for name, array in earlier.state.items()} if earlier else None
    state = method.fit(replace(examples, inputs=examples.inputs.astype(np.float32)), before, seeded)
    if not isinstance(state, dict) or not all(map(_is_numeric, state.values())):
        raise CvqaError(
            f"fit of the router {network} must return a dict of NumPy arrays of numbers."
        )
    state = {name: np.array(array, order="C") for name, array in state.items()}
    return Router(network, params.settings, method, examples.inputs.shape[1], examples.seen, state)


def train_routers(tables: Tables, tasks: Sequence[str], params: RouterParams) -> list[Router]:
    """The router of every step, as the `steps` and `router` stages would make them."""
    routers: list[Router] = []
    for count in range(1, len(tasks) + 1):
        examples = RouterExamples.gather(tables, tasks[:count], params)
        routers.append(train_router(examples, routers[-1] if routers else None, params))
    return routers


def _is_numeric(array: object) -> bool:
    return isinstance(array, np.ndarray | np.generic) and array.dtype.kind in "biuf"
