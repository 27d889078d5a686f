"""Train the router of each step whose rows, settings or earlier router have changed."""

from contextlib import suppress

from cvqa.core.errors import CvqaError
from cvqa.core.hashing import digest, file_digest
from cvqa.pipeline.sections import read_section, read_tasks
from cvqa.routing.buffer import RouterExamples
from cvqa.routing.params import RouterParams
from cvqa.routing.router import Router, router_digest, train_router
from cvqa.routing.tables import Tables
from cvqa.storage import kinds, layout
from cvqa.storage.archive import Archive
from cvqa.storage.files import copy, remove
from cvqa.storage.fingerprint import package_digest
from cvqa.storage.tensors import is_stored, read_tensors, stored_notes


def main() -> None:
    tasks, params, tables = read_tasks(), read_section("router", RouterParams), Tables()
    key = digest(package_digest(), router_digest(params), params.model_dump())
    router, trained = None, 0
    for count, task in enumerate(tasks, 1):
        path = layout.router_file(task)
        if tables[task].retired:
            copy(Archive(task).router, path)
            key = digest(key, file_digest(path))
        else:
            examples = RouterExamples.gather(tables, tasks[:count], params)
            stored = kinds.ROUTERS.entry(key := digest(key, examples.digest)).path
            if (stored_notes(path) or {}).get("key") != key:
                if not is_stored(stored):
                    train_router(examples, router, params).save(stored, key=key)
                    trained += 1
                copy(stored, path)
        router = Router.load(path)
    for path in layout.ROUTERS.glob("*.safetensors"):
        with suppress(CvqaError, KeyError):  # A copy that the user keeps under another name stays.
            if (
                path.stem not in tasks
                and read_tensors(path, "numpy")[1]["experts"][-1] == path.stem
            ):
                remove(path)
    print(f"Trained {trained} of {len(tasks)} routers.")
