"""Writing params.yaml, with every key and what it means."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from cvqa.core.section import validate
from cvqa.pipeline.project.comments import with_comments_of
from cvqa.pipeline.project.params import Params
from cvqa.pipeline.project.pipelines import blocks_used
from cvqa.pipeline.project.presets import merge
from cvqa.pipeline.project.sections import read_values, read_yaml, with_seed
from cvqa.storage.files import reading, write_text

_HEADER = "# Edit and run `dvc repro`, or try a change with `dvc exp run -S block.key=value`.\n"
_COMMENT_COLUMN = 34
_MAPS = {"pins", "retrain", "expert_by_task"}


@contextmanager
def editing(project: Path = Path()) -> Iterator[None]:
    """Hold the project's lock, from reading its parameters to writing them. It may be nested.

    Do not run the pipeline under it: a stage takes it to save a pin.
    """
    if not (project / ".dvc").is_dir():  # Not a project's root, and it must not look like one.
        yield
        return
    lock = FileLock(project.resolve() / ".dvc/tmp/cvqa.lock", is_singleton=True)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        print("Waiting for another command that is editing this project.", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def write_params(path: Path, params: Params) -> None:
    write_text(path, "\n".join([_HEADER, *_sections(params).values()]))


def updated_params(path: Path, overlay: dict[str, Any]) -> Params:
    values = read_values(path)
    merge(values, overlay)
    return validate(Params, with_seed(values))


def update_params(path: Path, overlay: dict[str, Any], *, complete: bool = False) -> None:
    """Change some values, if they are valid, and keep the user's comments.

    If `complete`, add the keys that the file lacks: `dvc exp run -S` can set no others.
    """
    with editing(path.parent):
        write_text(path, _updated_text(path, overlay, complete))


def _updated_text(path: Path, overlay: dict[str, Any], complete: bool) -> str:
    params = updated_params(path, overlay)
    with reading(path):
        source = path.read_text(encoding="utf-8-sig")
    present = read_yaml(path)
    absent = [
        text
        for name, text in _sections(params).items()
        if name not in present and (complete or name in overlay.keys() & _MAPS)
    ]
    document = _yaml().load("\n".join([source.rstrip("\n") + "\n", *absent]))
    before = _dump(document)
    merge(document, overlay)
    if complete:
        _add_missing(document, params)
    return with_comments_of(before, _dump(document))


def _dump(document: CommentedMap) -> str:
    _yaml().dump(document, text := io.StringIO())
    return text.getvalue()


def _sections(params: Params) -> dict[str, str]:
    """The text of each block that the pipeline reads, or that differs from its defaults."""
    used, texts = {"pipeline", "seed", *blocks_used(params.pipeline)}, {}
    for name, field in Params.model_fields.items():
        if (value := getattr(params, name)) != field.default or name in used:
            if isinstance(value, dict):
                body = [f"{name}:", *(f"  {_inline(k)}: {_inline(v)}" for k, v in value.items())]
            elif isinstance(value, BaseModel):
                body = [f"{name}:", *_block(value, "  ")]
            else:
                body = [f"{name}: {_inline(value)}"]
            texts[name] = "\n".join([f"# {field.description}", *body, ""])
    return texts


def _add_missing(document: CommentedMap, section: BaseModel) -> None:
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if name in document and isinstance(value, BaseModel):
            if document[name] is None:
                document[name] = CommentedMap()
            _add_missing(document[name], value)
        elif name not in document and not isinstance(section, Params):
            plain = section.model_dump()[name]
            # At the top, since the last key carries the comment that opens the next block.
            comment = None if isinstance(plain, list | dict) else field.description
            document.insert(0, name, plain, comment)


def _block(section: BaseModel, indent: str) -> list[str]:
    lines, plain = [], section.model_dump()
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        nested = isinstance(value, BaseModel)
        line = f"{indent}{name}:" if nested else f"{indent}{name}: {_inline(plain[name])}"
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
    yaml.dump({"": value}, text)
    return text.getvalue().strip().partition(": ")[2][:-1]


def _yaml(*, inline: bool = False) -> YAML:
    yaml = YAML()
    yaml.default_flow_style = inline
    yaml.width = 1 << 20
    yaml.preserve_quotes = True
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml
