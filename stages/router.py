"""Train the router of one step, starting from that of the step before."""

from contextlib import suppress
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.core.hashing import file_digest
from cvqa.pipeline.project.sections import read_section, read_tasks
from cvqa.routing.params import RouterParams
from cvqa.storage import kinds, layout
from cvqa.storage.archive import Archive, retirement_notes
from cvqa.storage.files import copy
from cvqa.storage.fingerprint import code_key
from cvqa.storage.parquet import read_notes
from cvqa.storage.tensors import is_stored


def main(task: str) -> None:
    params = read_section("router", RouterParams)
    if retirement_notes(task):
        copy(Archive(task).router, layout.router_file(task))
        return
    own = own_digest(params)
    if not is_stored(path := stored(file_digest(layout.step_file(task)), params, own)):
        train(task, params, own)
        # Importing torch takes longer than a step, so the later stages find their work done.
        with suppress(CvqaError):
            train(read_tasks()[-1], params, own)
    copy(path, layout.router_file(task))


def train(task: str, params: RouterParams, own: str | None) -> None:
    """A stage cannot depend on the one before it in a list, so earlier routers are in the store."""
    from cvqa.routing.examples import RouterExamples
    from cvqa.routing.router import Router, train_router

    notes, router = read_notes(layout.step_file(task)), None
    hashes = [*notes["earlier"], file_digest(layout.step_file(task))]
    for name, expected in zip(notes["seen"], hashes, strict=True):
        if retirement_notes(name):
            router = Router.load(Archive(name).router)
        elif is_stored(path := stored(expected, params, own)):
            router = Router.load(path)
        elif file_digest(step := layout.step_file(name)) != expected:
            raise CvqaError(f"{step} is out of date. Run `dvc repro steps`.")
        else:
            router = train_router(RouterExamples.read(step), router, params)
            router.save(path)


def stored(step_digest: str, params: RouterParams, own: str | None) -> Path:
    return kinds.ROUTERS.entry(code_key(__file__), own, params.model_dump(), step_digest).path


def own_digest(params: RouterParams) -> str | None:
    if not params.own_code:
        return None
    from cvqa.routing.router import router_digest

    return router_digest(params)
