"""Options that several commands take."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from cvqa.core.errors import CvqaError

ModelArgument = Annotated[Path, typer.Argument(help="A saved model, such as data/model.")]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")]
ImagesOption = Annotated[
    list[Path] | None,
    typer.Option(metavar="DIR", help="The images, if not beside the questions; may be repeated."),
]
TrustOption = Annotated[
    bool, typer.Option("--trust-code", help="Run the router or rules that its maker wrote.")
]
MovedOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where it now is, if it was given as a folder.")
]


def parse_columns(settings: Sequence[str], fields: Sequence[str]) -> dict[str, str]:
    """Each field's column, from `--column FIELD=NAME`."""
    names = {}
    for setting in settings:
        field, equals, names[field] = setting.partition("=")
        if not equals or field not in fields:
            listing = ", ".join(f"{field}=" for field in fields[:-1])
            raise CvqaError(f"--column takes {listing} or {fields[-1]}=NAME, not {setting!r}.")
    return names
