"""What the commands share: their options, a scratch folder, and how they print."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from cvqa.backbones.params import BackboneParams
from cvqa.backbones.sources import TINY_MODELS
from cvqa.core.errors import CvqaError
from cvqa.pipeline.presets import merge, resolve

DEFAULT_BLIP = BackboneParams().name

Data = Annotated[str | None, typer.Option(help="As for `cvqa init`; else generated scenes.")]
Blip = Annotated[str, typer.Option(help="A BLIP-VQA. tiny-blip makes every model tiny.")]
Precision = Annotated[str, typer.Option(help="auto, float32 or bfloat16, for both sides.")]
Resolution = Annotated[int | None, typer.Option(help="In pixels, for both sides.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def overlay_for(
    data: str | None, backbone: str, precision: str, resolution: int | None
) -> dict[str, Any]:
    """The default recipe, with the data cut afresh by image."""
    # The plain loop has the two-parameter calibrator alone.
    overlay = resolve(["smoke"] if backbone in TINY_MODELS else [], ["aggregate.selector=false"])
    merge(overlay, {"stream": {"data": data, "resplit": True}})
    merge(overlay, {"backbone": {"name": backbone, "precision": precision}})
    if resolution:
        overlay["backbone"]["resolution"] = resolution
    return overlay


@contextmanager
def store_at(folder: Path) -> Iterator[None]:
    usual = os.environ.get("CVQA_CACHE")
    os.environ["CVQA_CACHE"] = str(folder)
    try:
        yield
    finally:
        del os.environ["CVQA_CACHE"]
        os.environ.update({} if usual is None else {"CVQA_CACHE": usual})


def run_and_print(measure: Callable[[Path], dict[str, Any]], as_json: bool) -> dict[str, Any]:
    """`measure` gets a scratch folder, and never touches the user's store."""
    try:
        with (
            TemporaryDirectory() as scratch,
            store_at(Path(scratch, "store")),
            redirect_stdout(sys.stderr),
        ):
            results = measure(Path(scratch))
    except CvqaError as error:
        raise SystemExit(f"error: {error}") from None
    print(json.dumps(results, indent=2) if as_json else "\n".join(_lines(results)))
    return results


def announce(work: str) -> None:
    print(f"== {work}", file=sys.stderr, flush=True)


def _lines(results: dict[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in results.items():
        if isinstance(value, dict):
            yield f"{indent}{key}:"
            yield from _lines(value, indent + "  ")
        else:
            yield f"{indent}{key}: {round(value, 4) if isinstance(value, float) else value}"
