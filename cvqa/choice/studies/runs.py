"""One variant's answers to the test rows. Each is stored, so an interrupted study resumes."""

import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image

from cvqa.backbones.cache import FeatureCache
from cvqa.backbones.reading import rows_in_a_pass
from cvqa.backbones.trunk import collate, encode_images, encode_questions
from cvqa.backbones.untrained import option_batches
from cvqa.choice.answering import predictions_table, score_options
from cvqa.choice.examples import CuedQuestions, EmbeddedQuestions, WordEmbedder, in_split
from cvqa.choice.params import MixtureParams
from cvqa.choice.studies.plans import MixtureVariant
from cvqa.choice.summary import similarity
from cvqa.choice.training import Trainer
from cvqa.core.hashing import digest, file_digest
from cvqa.core.progress import track
from cvqa.storage import kinds, layout
from cvqa.storage.fingerprint import package_digest
from cvqa.storage.parquet import matrix_column, read_table


class MixtureRuns:
    """Of the project in the working directory."""

    def __init__(
        self, params: MixtureParams, cache: FeatureCache, features: pa.Table, identity: object
    ) -> None:
        self.params, self._rows = params, read_table(layout.CHOICE_QUESTIONS)
        self._cache, self._features, self._words = cache, features, WordEmbedder(cache.backbone)
        self._test_cues = read_table(layout.TEST_CUES) if layout.TEST_CUES.exists() else None
        self._trainers: dict[tuple[bool, Path], Trainer] = {}
        self._data = [identity, file_digest(layout.CHOICE_QUESTIONS)]
        test_cues = self._test_cues and file_digest(layout.TEST_CUES)
        self._key = digest(package_digest(), self._data, test_cues)

    def predictions(self, variant: MixtureVariant, seed: int) -> pa.Table:
        params = self.params.model_copy(update={**variant.changes, "seed": seed})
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
        features = self._blind_features if variant.blind else self._features
        if (given := (variant.blind, cues)) not in self._trainers:
            self._trainers[given] = Trainer(self._rows, features, read_table(cues), self._words)
        trained = self._trainers[given].fit(params)
        rows, features = in_split("test", self._rows, features)
        questions = EmbeddedQuestions.of(rows, features, self._words)
        lessons = self._test_cues and CuedQuestions(questions, rows, self._test_cues, self._words)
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
    def _blind_features(self) -> pa.Table:
        entry = kinds.CHOICE_STUDIES.entry(kinds.FEATURES.versions, self._data, "blind")
        return entry.table(self._see_grey)

    @torch.no_grad()
    def _see_grey(self) -> pa.Table:
        """Every image is plain grey, for the study of what the words alone give away."""
        backbone, rows = self._cache.backbone, self._rows.to_pydict()
        grey = encode_images(backbone, [Image.new("RGB", (32, 32), "grey")])
        longest = min(max(backbone.reader.lengths(rows["question"])), backbone.max_tokens)
        size = rows_in_a_pass(self._cache.question_batch, longest)
        fused, likelihoods = [], list[Any]()
        for part in track(
            list(option_batches(backbone, rows["options"], size)), "No image", "batch"
        ):
            questions = rows["question"][part]
            state = collate(
                encode_questions(backbone, grey * len(questions), questions), backbone.device
            )
            features, found = backbone.score(state, rows["options"][part])
            fused.append(features.half().cpu().numpy())
            likelihoods += found
        columns = {
            "fused": matrix_column(np.concatenate(fused)),
            "likelihoods": pa.array(likelihoods, pa.list_(pa.float32())),
        }
        return pa.table({name: self._features[name] for name in ("id", "truncated")} | columns)
