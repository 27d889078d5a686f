"""Holding each hub model at the commit that the project first used, whatever the hub does later."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cvqa.backbones.sources import TINY_MODELS, Source, is_folder, pin
from cvqa.core.errors import CvqaError
from cvqa.pipeline.project.lock import read_lock
from cvqa.pipeline.project.params import Params, read_params
from cvqa.pipeline.project.params_file import update_params
from cvqa.pipeline.project.sections import PARAMS_FILE
from cvqa.storage import layout
from cvqa.storage.parquet import read_notes

_COMMIT = re.compile("[0-9a-f]{40}")


class _Model(NamedTuple):
    block: str
    name_key: str
    revision_key: str
    output: Callable[[str], Path] | None = None
    """A task's table, whose notes name the commit that made it."""

    def named_in(self, params: Params) -> tuple[str, str | None]:
        block = getattr(params, self.block)
        return getattr(block, self.name_key), getattr(block, self.revision_key)


_BACKBONE = _Model("backbone", "name", "revision", layout.features_file)
_QUESTION_ENCODER = _Model(
    "features", "question_encoder", "question_encoder_revision", layout.embeddings_file
)


class Pins:
    """The block `pins` of params.yaml. No stage depends on it, so adding a pin reruns nothing."""

    def __init__(self) -> None:
        self._params, self._new = read_params(), dict[str, str]()

    def backbone(self) -> Source:
        return self._source(_BACKBONE)

    def question_encoder(self) -> Source:
        return self._source(_QUESTION_ENCODER)

    def cue_encoder(self) -> Source:
        return self._source(_Model("cues", "encoder", "encoder_revision"))

    def edited(self) -> dict[str, str]:
        """The pins that are not what the features were made with, so that DVC reruns those."""
        pins = {
            model: self._params.pins.get(self._label(model))
            for model in (_BACKBONE, _QUESTION_ENCODER)
        }
        return {
            model.name_key: commit
            for model, commit in pins.items()
            if commit and self._last_used(model) not in (None, commit)
        }

    def save(self) -> None:
        if self._new:
            update_params(PARAMS_FILE, {"pins": self._new})

    def _source(self, model: _Model) -> Source:
        name, revision = model.named_in(self._params)
        if name in TINY_MODELS or is_folder(name) or _COMMIT.fullmatch(revision or ""):
            return pin(name, revision)
        if (label := self._label(model)) in self._params.pins:
            return Source(name, self._params.pins[label])
        # A project of format 1 has no pins, but its tables name the commit that made them.
        self._new[label] = self._last_used(model) or pin(name, revision).revision
        return Source(name, self._new[label])

    def _label(self, model: _Model) -> str:
        return "@".join(filter(None, model.named_in(self._params)))

    def _last_used(self, model: _Model) -> str | None:
        """The commit in the tables, if the last run named the model as this one does."""
        if not (model.output and (locked := read_lock().get("features"))):
            return None
        now = getattr(self._params, model.block)
        then = type(now)().model_dump() | (locked.params.get(model.block) or {})
        if (then[model.name_key], then[model.revision_key]) == model.named_in(self._params):
            for task in self._params.stream.tasks:
                with suppress(CvqaError):
                    return read_notes(model.output(task))["revision"]
        return None
