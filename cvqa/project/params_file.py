"""Writing params.yaml, with every key and what it means."""

import io
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML

from cvqa.files import reading, write_text
from cvqa.project.params import Params
from cvqa.project.presets import merge
from cvqa.project.sections import read_yaml, validate

_HEADER = "# Edit and run `dvc repro`, or try a change with `dvc exp run -S router.entropy=0.2`."
_COMMENT_COLUMN = 34


def write_params(path: Path, params: Params) -> None:
    lines = [_HEADER]
    for name, field in Params.model_fields.items():
        lines += ["", f"# {field.description}", f"{name}:", *_block(getattr(params, name), "  ")]
    write_text(path, "\n".join(lines) + "\n")


def update_params(path: Path, overlay: dict[str, Any]) -> None:
    """Change some values, if they are valid, and keep the user's comments."""
    values = read_yaml(path)
    merge(values, overlay)
    validate(Params, values)
    yaml, text = _yaml(), io.StringIO()
    with reading(path):
        document = yaml.load(path)
    merge(document, overlay)
    yaml.dump(document, text)
    write_text(path, text.getvalue())


def _block(section: BaseModel, indent: str) -> list[str]:
    lines = []
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        nested = isinstance(value, BaseModel)
        line = f"{indent}{name}:" if nested else f"{indent}{name}: {_inline(value)}"
        if isinstance(value, list | dict):
            # ruamel.yaml, here and in DVC, mangles a comment that trails a list once it is emptied.
            lines += [f"{indent}# {field.description}", line]
        else:
            lines.append(f"{line:<{_COMMENT_COLUMN - 2}}  # {field.description}")
        if nested:
            lines += _block(value, indent + "  ")
    return lines


def _inline(value: object) -> str:
    yaml, text = _yaml(inline=True), io.StringIO()
    yaml.dump([value], text)
    return text.getvalue().strip()[1:-1]


def _yaml(*, inline: bool = False) -> YAML:
    yaml = YAML()
    yaml.default_flow_style = inline
    yaml.width = 1 << 20
    yaml.preserve_quotes = True
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml
