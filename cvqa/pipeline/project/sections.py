"""Reading params.yaml as DVC reads it (YAML 1.2), and checking its blocks."""

import io
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from cvqa.core.errors import CvqaError
from cvqa.core.section import Block, validate
from cvqa.storage.files import reading

PARAMS_FILE = Path("params.yaml")
# What a params.yaml that predates a key meant by its silence, where that is not the default.
_WHEN_ABSENT = {"stream": {"use_options": False}}
_SEEDED = ("expert", "router", "mixture")


def read_yaml(path: Path) -> dict[str, Any]:
    with reading(path, YAMLError):
        values = deepcopy(_parsed(path.read_bytes(), str(path))) or {}
    if not isinstance(values, dict):
        raise CvqaError(f"{path} must hold `key: value` pairs.")
    return values


@lru_cache(maxsize=4)
def _parsed(content: bytes, name: str) -> Any:
    """A stage asks for the same file many times, and parsing is much of a short one."""
    stream = io.BytesIO(content)
    stream.name = name  # For the errors.
    return YAML(typ="safe", pure=True).load(stream)


def read_values(path: Path = PARAMS_FILE) -> dict[str, Any]:
    """The values of a params.yaml, in which an older file keeps its meaning."""
    values = read_yaml(path)
    for name, older in _WHEN_ABSENT.items():
        if isinstance(values.get(name), dict):
            values[name] = older | values[name]
    return with_seed(values)


def with_seed(values: dict[str, Any]) -> dict[str, Any]:
    """The key `seed`, if it is set, replaces the seeds of training. Those of the data stay."""
    if type(seed := values.get("seed")) is not int:
        return values
    blocks = {name: values.get(name) or {} for name in _SEEDED}
    return values | {k: own | {"seed": seed} for k, own in blocks.items() if isinstance(own, dict)}


def read_section(name: str, block: type[Block]) -> Block:
    """One block of the project's params.yaml. Keys that it lacks take their defaults."""
    return validate(block, read_values().get(name, {}), name)


def read_tasks() -> list[str]:
    """`stream.tasks`, which the `inputs` stage has checked. Never list a folder in its place."""
    return list(read_yaml(PARAMS_FILE)["stream"]["tasks"])
