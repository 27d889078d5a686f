"""Train the router of one step, starting from that of the step before."""

from contextlib import suppress

from cvqa.core.errors import CvqaError
from cvqa.core.hashing import file_digest
from cvqa.pipeline.jobs.task_sources import task_source
from cvqa.pipeline.project.sections import read_section
from cvqa.routing.examples import RouterExamples
from cvqa.routing.params import RouterParams
from cvqa.routing.router import Router
from cvqa.routing.training import train_router
from cvqa.storage import kinds, layout
from cvqa.storage.fingerprint import code_key
from cvqa.storage.parquet import read_notes


def main(task: str) -> None:
    params, notes = read_section("router", RouterParams), read_notes(layout.step_file(task))
    hashes = [*notes["earlier"], file_digest(layout.step_file(task))]
    router = None
    # A stage cannot depend on the one before it in a list, so earlier routers come from the store.
    for name, expected in zip(notes["seen"], hashes, strict=True):
        if finished := task_source(name).finished_router():
            router = Router.load(finished)
            continue
        stored = kinds.ROUTERS.entry(code_key(__file__), params.model_dump(), expected).path
        with suppress(CvqaError):
            router = Router.load(stored)
            continue
        if file_digest(path := layout.step_file(name)) != expected:
            raise CvqaError(f"{path} is out of date. Run `dvc repro steps`.")
        router = train_router(RouterExamples.read(path), router, params)
        router.save(stored)
    assert router is not None
    router.save(layout.router_file(task))
