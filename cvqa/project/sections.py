"""Reading params.yaml as DVC reads it (YAML 1.2), and checking its blocks."""

import difflib
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from cvqa.errors import CvqaError
from cvqa.files import reading

PARAMS_FILE = Path("params.yaml")

Block = TypeVar("Block", bound=BaseModel)


def read_yaml(path: Path) -> dict[str, Any]:
    with reading(path, YAMLError):
        values = YAML(typ="safe", pure=True).load(path) or {}
    if not isinstance(values, dict):
        raise CvqaError(f"{path} must hold `key: value` pairs.")
    return values


def read_section(name: str, block: type[Block]) -> Block:
    """One block of the project's params.yaml. Keys that it lacks take their defaults."""
    return validate(block, read_yaml(PARAMS_FILE).get(name, {}), name)


def validate(block: type[Block], values: object, name: str = "") -> Block:
    """Check `values`, and report every key at fault by its full name."""
    try:
        return block.model_validate(values)
    except ValidationError as error:
        problems: dict[str, list[str]] = {}
        for details in error.errors():
            key, cause = _explain(block, details)
            problems.setdefault(".".join(filter(None, [name, key])), []).append(cause)
        lines = [f"  {key or PARAMS_FILE}: {'; '.join(causes)}" for key, causes in problems.items()]
        raise CvqaError("\n".join(["bad parameters:", *lines])) from None


def _explain(block: type[BaseModel], details: ErrorDetails) -> tuple[str, str]:
    keys: list[str] = []
    fields = block.model_fields
    for part in map(str, details["loc"]):
        if part in fields:
            keys.append(part)
            kind = fields[part].annotation
            inner = [k for k in (kind, *get_args(kind)) if hasattr(k, "model_fields")]
            fields = inner[0].model_fields if inner else {}  # type: ignore[union-attr]
        elif details["type"] == "extra_forbidden":
            known = f"the keys here are {', '.join(fields)}"
            close = difflib.get_close_matches(part, fields, n=1)
            hint = f" (did you mean `{close[0]}`?)" if close else f" ({known})"
            return ".".join([*keys, part]), f"unknown key{hint}"
    if details["type"] == "value_error":
        return ".".join(keys), details["msg"].removeprefix("Value error, ")
    return ".".join(keys), f"{details['msg']}, not {details['input']!r}"


def read_tasks() -> list[str]:
    """`stream.tasks`, which the `inputs` stage has checked. Never list a folder in its place."""
    return list(read_yaml(PARAMS_FILE)["stream"]["tasks"])
