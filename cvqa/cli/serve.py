"""`cvqa serve`."""

from functools import partial
from typing import Annotated

import typer

import cvqa
from cvqa.cli.predict import DeviceOption, ModelArgument, MovedOption


def serve(
    model: ModelArgument,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    max_upload: Annotated[int, typer.Option(min=1, help="The largest request, in MB.")] = 20,
    max_queue: Annotated[int, typer.Option(min=1, help="Questions accepted at one time.")] = 64,
    device: DeviceOption = "auto",
    backbone: MovedOption = None,
    question_encoder: MovedOption = None,
) -> None:
    """Serve a page and a JSON API. If CVQA_TOKEN is set, callers must present it."""
    from cvqa.serving.server import run_server

    load = partial(
        cvqa.load, model, device=device, backbone=backbone, question_encoder=question_encoder
    )
    run_server(load, host, port, max_upload * 10**6, max_queue)
