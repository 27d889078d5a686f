"""`cvqa download`."""

from pathlib import Path
from typing import Annotated

import typer

from cvqa.core.escaping import printable


def download(
    name: Annotated[
        str, typer.Argument(help="vqa-v2, vqa-v2-test, coco, coco-test, tdiuc or vqa-rad.")
    ],
    to: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder to unpack into. By default it is NAME."),
    ] = None,
    mirror: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Fetch the same archives from here, not the publisher."),
    ] = None,
) -> None:
    """Download a published data set. Run it again to carry on after an interruption."""
    from cvqa.data.download.fetch import download_data_set

    download_data_set(name, to or Path(name), lambda line: typer.echo(printable(line)), mirror)
