"""Train the router of one step, starting from that of the step before."""

from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from cvqa.core.errors import CvqaError
from cvqa.core.hashing import file_digest
from cvqa.core.plugins import code_digest
from cvqa.pipeline.project.sections import read_section, read_tasks
from cvqa.routing.params import RouterParams
from cvqa.storage import kinds, layout
from cvqa.storage.archive import Archive, retirement_notes
from cvqa.storage.files import copy
from cvqa.storage.fingerprint import code_key
from cvqa.storage.parquet import read_notes


def main(task: str) -> None:
    params = read_section("router", RouterParams)
    if retirement_notes(task):
        copy(Archive(task).router, layout.router_file(task))
        return
    if not is_whole(path := stored(file_digest(layout.step_file(task)), params)):
        train(task, params)
        # Importing torch takes longer than a step, so the later stages find their work done.
        with suppress(CvqaError):
            train(read_tasks()[-1], params)
    copy(path, layout.router_file(task))


def train(task: str, params: RouterParams) -> None:
    """A stage cannot depend on the one before it in a list, so earlier routers are in the store."""
    from cvqa.routing.examples import RouterExamples
    from cvqa.routing.router import Router, train_router

    notes, router = read_notes(layout.step_file(task)), None
    hashes = [*notes["earlier"], file_digest(layout.step_file(task))]
    for name, expected in zip(notes["seen"], hashes, strict=True):
        if retirement_notes(name):
            router = Router.load(Archive(name).router)
        elif is_whole(path := stored(expected, params)):
            router = Router.load(path)
        elif file_digest(step := layout.step_file(name)) != expected:
            raise CvqaError(f"{step} is out of date. Run `dvc repro steps`.")
        else:
            router = train_router(RouterExamples.read(step), router, params)
            router.save(path)


def stored(step_digest: str, params: RouterParams) -> Path:
    own = params.own_code and code_digest("routers", params.own_code)
    return kinds.ROUTERS.entry(code_key(__file__), own, params.model_dump(), step_digest).path


def is_whole(path: Path) -> bool:
    with suppress(OSError, SafetensorError), safe_open(path, "numpy"):
        return True
    return False
