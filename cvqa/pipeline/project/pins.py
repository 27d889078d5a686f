"""Holding each hub model at the commit that the project first used, whatever the hub does later."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cvqa.backbones.sources import TINY_MODELS, Source, is_folder, pin
from cvqa.core.errors import CvqaError
from cvqa.pipeline.project.lock import read_lock
from cvqa.pipeline.project.params import read_params
from cvqa.pipeline.project.params_file import update_params
from cvqa.pipeline.project.sections import PARAMS_FILE
from cvqa.storage import layout
from cvqa.storage.parquet import read_notes

_COMMIT = re.compile("[0-9a-f]{40}")


class Pins:
    """The block `pins` of params.yaml. No stage depends on it, so adding a pin reruns nothing."""

    def __init__(self) -> None:
        self._params, self._new = read_params(), dict[str, str]()

    def backbone(self) -> Source:
        return self._source("backbone", "name", "revision", layout.features_file)

    def question_encoder(self) -> Source:
        keys = "question_encoder", "question_encoder_revision"
        return self._source("features", *keys, layout.embeddings_file)

    def cue_encoder(self) -> Source:
        return self._source("cues", "encoder", "encoder_revision", None)

    def save(self) -> None:
        if self._new:
            update_params(PARAMS_FILE, {"pins": self._new})

    def _source(
        self, block: str, name_key: str, revision_key: str, output: Callable[[str], Path] | None
    ) -> Source:
        values = getattr(self._params, block).model_dump(include={name_key, revision_key})
        name, revision = values[name_key], values[revision_key]
        if name in TINY_MODELS or is_folder(name) or _COMMIT.fullmatch(revision or ""):
            return pin(name, revision)
        label = f"{name}@{revision}" if revision else name
        if label in self._params.pins:
            return Source(name, self._params.pins[label])
        used = output and self._last_used(block, values, output)
        self._new[label] = used or pin(name, revision).revision
        return Source(name, self._new[label])

    def _last_used(
        self, block: str, values: dict[str, object], output: Callable[[str], Path]
    ) -> str | None:
        """A project of format 1 has no pins, but its tables name the commit that made them."""
        if not (locked := read_lock().get("features")):
            return None
        now = getattr(self._params, block)
        then = type(now)().model_dump() | (locked.params.get(block) or {})
        if values.items() <= then.items():
            for task in self._params.stream.tasks:
                with suppress(CvqaError):
                    return read_notes(output(task))["revision"]
        return None
