"""`cvqa export`."""

from pathlib import Path
from typing import Annotated

import typer

from cvqa.cli.predict import ModelArgument, MovedOption


def export(
    model: ModelArgument,
    out: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    with_backbone: Annotated[
        bool, typer.Option("--with-backbone", help="Include all pretrained weights.")
    ] = False,
    backbone: MovedOption = None,
    question_encoder: MovedOption = None,
) -> None:
    """Check a model and copy it; with --with-backbone, so that it loads with no network."""
    from cvqa.core.units import show_bytes
    from cvqa.serving.saving import export_model

    export_model(
        model, out, with_backbone, {"backbone": backbone, "question_encoder": question_encoder}
    )
    size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    typer.echo(f"Wrote {out} ({show_bytes(size)}).")
