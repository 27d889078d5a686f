"""The base of every block in params.yaml, and checking values against one."""

import difflib
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from cvqa.core.errors import CvqaError

Block = TypeVar("Block", bound=BaseModel)


Settings = Annotated[dict[str, Any], BeforeValidator(lambda values: values or {})]
"""Those of a user's own class. Null is none, since an overlay can only add to a map."""


class Section(BaseModel):
    """Typed, immutable parameters, in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _emptied(cls, values: object) -> object:
        """YAML reads a block whose keys were all deleted as null."""
        return {} if values is None else values


def validate(block: type[Block], values: object, name: str = "") -> Block:
    """Check `values`, and report every key at fault by its full name."""
    try:
        return block.model_validate(values)
    except ValidationError as error:
        problems: dict[str, list[str]] = {}
        for details in error.errors():
            key, cause = _explain(block, details)
            problems.setdefault(".".join(filter(None, [name, key])), []).append(cause)
        lines = [
            f"  {key or 'params.yaml'}: {'; '.join(causes)}" for key, causes in problems.items()
        ]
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
    if details["type"] == "model_type":
        return ".".join(keys), f"it must hold `key: value` pairs, not {details['input']!r}"
    return ".".join(keys), f"{details['msg']}, not {details['input']!r}"
