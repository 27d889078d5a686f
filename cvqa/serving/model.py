"""The Python interface: load a saved model, and ask it."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from cvqa.core.errors import CvqaError
from cvqa.core.plugins import code_from, untrusted
from cvqa.core.progress import print_warning
from cvqa.serving.answer import Answer, ChoiceAnswer
from cvqa.serving.inputs import ImageSource, clean_options, clean_question
from cvqa.serving.manifest import CALIBRATION, CODE, ChoiceManifest, Manifest, read_manifest
from cvqa.serving.sources import find_sources

if TYPE_CHECKING:
    from cvqa.routing.judging import Cutoff
    from cvqa.serving.recent_images import RecentImages

Pairs = Iterable[tuple[ImageSource, str] | tuple[ImageSource, str, Sequence[str] | None]]
Prepared = tuple[object, ...]
"""A checked question, with its image encoded."""

BATCH_SIZE = 32


class Model:
    """A loaded model, as `cvqa.load` returns it. Any number of threads may share one."""

    def __init__(
        self,
        tasks: dict[str, str],
        answer: Callable[..., Sequence[Answer]],
        images: "RecentImages",
        *,
        takes_options: bool = False,
        learned_options: bool = False,
        inspect: Callable[..., dict[str, Any]] | None = None,
        digest: str | None = None,
        guaranteed_risk: float | None = None,
        thresholds: "dict[str, Cutoff] | None" = None,
        running: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.digest = digest
        """Of the saved model, as each answer's `model` gives it."""
        self.guaranteed_risk = guaranteed_risk
        """The error rate that its threshold is certified for, if it is."""
        self.thresholds = thresholds or {}
        """By task: the `confidence` that an answer needs, and the `basis` of that number."""
        self.tasks = tasks
        """Each task's id and its label in the data, in the order learned."""
        self.takes_options = takes_options
        """Whether it is a multiple-choice model, which needs options and has no tasks."""
        self.learned_options = learned_options
        """Whether some of its tasks had options. Any continual model can be given some."""
        self._answer, self._images, self._inspect = answer, images, inspect
        self._running = running

    @property
    def device(self) -> str:
        """What it runs on, in words."""
        return self._images.device

    def __repr__(self) -> str:
        return f"<cvqa.Model of {', '.join(self.tasks) or 'multiple-choice questions'}>"

    @overload
    def ask(self, image: ImageSource, question: str, options: None = ...) -> Answer: ...

    @overload
    def ask(self, image: ImageSource, question: str, options: Sequence[str]) -> ChoiceAnswer: ...

    def ask(
        self, image: ImageSource, question: str, options: Sequence[str] | None = None
    ) -> Answer:
        """Answer a question about an image: a path, the bytes of a file, or a PIL image."""
        return answer_prepared(self, [self._prepare(image, question, options)])[0]

    @overload
    def ask_many(
        self, pairs: Pairs, *, batch_size: int = ..., return_errors: Literal[False] = ...
    ) -> list[Answer]: ...

    @overload
    def ask_many(
        self, pairs: Pairs, *, batch_size: int = ..., return_errors: Literal[True]
    ) -> list[Answer | CvqaError]: ...

    def ask_many(
        self, pairs: Pairs, *, batch_size: int = BATCH_SIZE, return_errors: bool = False
    ) -> list[Answer] | list[Answer | CvqaError]:
        """Answer (image, question) pairs, or (image, question, options), in order.

        A bad pair raises a `CvqaError`. With `return_errors`, the error takes its answer's place.
        """
        if batch_size < 1:
            raise CvqaError(f"batch_size must be at least 1, not {batch_size}.")
        results: dict[int, Answer | CvqaError] = {}
        pending = enumerate(pairs)
        while batch := list(islice(pending, batch_size)):
            ready = {}
            for place, pair in batch:
                try:
                    if not isinstance(pair, tuple | list) or len(pair) not in (2, 3):
                        raise CvqaError("It must be an image and a question, then any options.")
                    ready[place] = self._prepare(*pair)
                except CvqaError as error:
                    if not return_errors:
                        raise CvqaError(f"pairs[{place}]: {error}") from error
                    # A fresh error, since a traceback would keep the image's bytes alive.
                    results[place] = CvqaError(str(error))
            if ready:
                answers = answer_prepared(self, list(ready.values()))
                results.update(zip(ready, answers, strict=True))
        return [results[place] for place in range(len(results))]

    def _prepare(
        self, image: ImageSource, question: str, options: Sequence[str] | None = None
    ) -> Prepared:
        """Text is checked first, as the image costs far more."""
        open_ended = options is None and not self.takes_options
        texts = clean_question(question), None if open_ended else clean_options(options)
        with self._running():
            return self._images.state(image), *texts


def prepare(model: Model, pairs: Pairs) -> list[Prepared]:
    """The half of `ask_many` that bad input can fail."""
    rows: list[Prepared] = []
    try:
        for pair in pairs:
            rows.append(model._prepare(*pair))
    except CvqaError as error:
        raise (CvqaError(f"Question {len(rows) + 1}: {error}") if rows else error) from None
    return rows


def answer_prepared(model: Model, rows: Sequence[Prepared]) -> Sequence[Answer]:
    with model._running():
        return model._answer(*zip(*rows, strict=True))


def inspect(model: Model, pairs: Pairs) -> dict[str, Any]:
    """How a continual model sees these inputs: see `Predictor.inspect`."""
    assert model._inspect is not None
    images, questions, _ = zip(*prepare(model, pairs), strict=True)
    with model._running():
        return model._inspect(images, questions)


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "auto",
    backbone: str | Path | None = None,
    question_encoder: str | Path | None = None,
    remembered_images: int = 128,
    threshold: float | None = None,
    trust_code: bool = False,
) -> Model:
    """Load a saved model's folder, after checking every file in it.

    `device` is auto, cpu, mps, cuda or cuda:N. `backbone` and `question_encoder` say where weights
    that were given as folders now lie. Further questions about one of the last
    `remembered_images` images skip the backbone's image layers. With `threshold`, the model
    abstains below that confidence, in place of any threshold that it was saved with. A model that
    holds its maker's own router or rules loads only with `trust_code`, which runs that code.
    """
    if threshold is not None and not (isinstance(threshold, Real) and 0 <= threshold <= 1):
        raise CvqaError(f"threshold must be a confidence from 0 to 1, not {threshold!r}.")
    if remembered_images < 0:
        raise CvqaError(f"remembered_images must be at least 0, not {remembered_images}.")
    folder = Path(path).expanduser()
    manifest = read_manifest(folder)
    if isinstance(manifest, Manifest) and manifest.code and not trust_code:
        raise untrusted(", ".join(manifest.code))
    if rounded := manifest.weights == "int8":
        if device not in ("auto", "cpu"):
            raise CvqaError(f"{folder} has int8 weights, which run on the CPU, not on {device}.")
        device = "cpu"
    sources = find_sources(
        folder, manifest, {"backbone": backbone, "question_encoder": question_encoder}
    )
    # Importing torch takes seconds, which a mistyped path should not have to wait for.
    from cvqa.backbones.int8 import threads_lent
    from cvqa.routing.judging import Judge
    from cvqa.serving.choice_predictor import ChoicePredictor
    from cvqa.serving.predictor import Predictor
    from cvqa.serving.recent_images import RecentImages

    running = threads_lent if rounded else nullcontext
    if isinstance(manifest, ChoiceManifest):
        chooser = ChoicePredictor(folder, manifest, sources["backbone"], device, threshold)
        images = RecentImages(chooser.backbone, remembered_images)
        return Model(
            {},
            chooser.choose,
            images,
            takes_options=True,
            digest=manifest.short_digest,
            running=running,
        )
    judge = Judge.read(folder / CALIBRATION, threshold)
    # Whatever the manifest says, no other file of the model can make it run code unasked.
    with code_from(folder / CODE if trust_code else None):
        predictor = Predictor(folder, manifest, sources, device, judge)
    for sentence in judge.refusals():
        print_warning(sentence)
    cutoffs = judge.cutoffs
    if rounded and any(own.basis == "certified" for own in cutoffs.values()):
        cutoffs = {
            task: replace(own, basis="estimated") if own.basis == "certified" else own
            for task, own in cutoffs.items()
        }
        print_warning(f"{folder} has int8 weights, so its error rate is no longer guaranteed.")
    images = RecentImages(predictor.backbone, remembered_images)
    return Model(
        dict(manifest.tasks),
        predictor.answer,
        images,
        learned_options=manifest.learned_options,
        inspect=predictor.inspect,
        digest=manifest.short_digest,
        guaranteed_risk=manifest.risk if judge.is_certified and not rounded else None,
        thresholds=cutoffs,
        running=running,
    )
