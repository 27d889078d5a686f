"""One variant's answers to the test rows. Each is stored, so an interrupted study resumes."""

import copy
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path

import pyarrow as pa
import torch

from cvqa.backbones.workbench import Workbench
from cvqa.choice.answering import predictions_table, score_options
from cvqa.choice.examples import EmbeddedQuestions, Lessons, Words, in_split
from cvqa.choice.params import MixtureParams
from cvqa.choice.studies.plans import MixtureVariant
from cvqa.choice.summary import similarity
from cvqa.choice.training import Trainer
from cvqa.core.hashing import digest, file_digest
from cvqa.storage import kinds, layout
from cvqa.storage.fingerprint import code_key
from cvqa.storage.parquet import read_table


class MixtureRuns:
    """Of the project in the working directory."""

    def __init__(
        self, params: MixtureParams, bench: Workbench, blind_features: Callable[[], pa.Table]
    ) -> None:
        self._params, self._rows = params, read_table(layout.CHOICE_QUESTIONS)
        self._bench, self._blind_features = bench, cache(blind_features)
        self._test_cues = read_table(layout.TEST_CUES) if layout.TEST_CUES.exists() else None
        read = [
            layout.CHOICE_QUESTIONS,
            layout.CHOICE_FEATURES,
            *[layout.TEST_CUES] * bool(self._test_cues),
        ]
        self._trainers: dict[tuple[bool, Path], Trainer] = {}
        self._key = digest(code_key(__file__), self._bench.identity, list(map(file_digest, read)))

    def predictions(self, variant: MixtureVariant, seed: int) -> pa.Table:
        params = self._params.model_copy(update={**variant.changes, "seed": seed})
        cues = layout.OTHER_PROMPT_CUES if variant.other_prompt else layout.TRAINING_CUES
        entry = kinds.CHOICE_STUDIES.entry(
            self._key,
            params.model_dump(),
            file_digest(cues),
            variant.blind,
            variant.cues_at_inference,
        )
        return entry.table(lambda: self._run(variant, params, cues))

    def _run(self, variant: MixtureVariant, params: MixtureParams, cues: Path) -> pa.Table:
        features = self._blind_features() if variant.blind else read_table(layout.CHOICE_FEATURES)
        if (given := (variant.blind, cues)) not in self._trainers:
            self._trainers[given] = Trainer(self._rows, features, read_table(cues), self._words)
        trained = self._trainers[given].fit(params)
        rows, features = in_split("test", self._rows, features)
        questions = EmbeddedQuestions.of(rows, features, self._words)
        lessons = self._test_cues and Lessons(questions, rows, self._test_cues, self._words)
        if variant.cues_at_inference:
            assert lessons
            questions = copy.copy(questions)
            questions.vectors = questions.vectors + lessons.positive - lessons.negative
        scored = score_options(trained.mixture, questions)
        table = predictions_table(rows, features, scored, trained.temperature)
        # Without either strength, the map to directions never trains, and Sim means nothing.
        if lessons and (params.answer_strength or params.option_strength):
            with torch.no_grad():
                direction = trained.mixture.semantic(lessons.answer_differences())
            table = table.append_column(
                "sim", pa.array(similarity(scored.pooled, direction.numpy()))
            )
        return table

    @cached_property
    def _words(self) -> Words:
        return Words(self._bench.backbone)
