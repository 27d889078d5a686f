"""One batch through a saved model: the router, the chosen experts, pooling and judging."""

import hashlib
import os
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from cvqa.backbones.device import describe_device
from cvqa.backbones.question_encoder import QuestionEncoder
from cvqa.backbones.reading import Flaw, rows_in_a_pass
from cvqa.backbones.registry import load_backbone
from cvqa.backbones.sources import Source
from cvqa.backbones.trunk import encode_images
from cvqa.core.batching import chunks
from cvqa.core.errors import CvqaError
from cvqa.data.images import load_image
from cvqa.experts.expert import ask, load_expert
from cvqa.experts.options import OPTION_RULE
from cvqa.experts.questions import LiveEncoding, Question
from cvqa.routing.familiarity import recognise
from cvqa.routing.judging import Judge, Judgement
from cvqa.routing.mixture import Vote, pool_votes
from cvqa.routing.pooling import AnswerSpace, keep_top, pooling_rule
from cvqa.routing.router import Router
from cvqa.routing.tables import Floats
from cvqa.serving.answer import (
    NEW_IMAGE,
    NEW_QUESTION,
    NO_ANSWER,
    NOT_WHOLE,
    Answer,
    ChoiceAnswer,
    not_sure,
    rank_alternatives,
)
from cvqa.serving.inputs import ImageSource, image_file
from cvqa.serving.manifest import CALIBRATION, EXPERTS, ROUTER, Manifest
from cvqa.storage.layout import MAIN_BACKBONE

_ALTERNATIVES = 4


class Picture:
    """A caller's image, which each backbone encodes only if it is asked about it."""

    def __init__(self, content: bytes) -> None:
        self.content, self.key = content, hashlib.sha256(content).digest()
        self.states: dict[str, Tensor] = {}
        """By the backbone's name."""


class Prepared(NamedTuple):
    """A checked question."""

    picture: Picture
    question: str
    options: Sequence[str]


class Predictor:
    """It rounds to float16 wherever the tables do. Threads may share it."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        sources: Mapping[str, Source],
        device: str,
        threshold: float | None,
        remembered_images: int,
    ) -> None:
        self.manifest, self._tasks = manifest, list(manifest.tasks)
        self.judge = Judge.read(folder / CALIBRATION, threshold)
        self._router, self._digest = Router.load(folder / ROUTER), manifest.short_digest
        # Building layers draws random numbers, which belong to the caller.
        with torch.random.fork_rng(devices=[]):
            self.backbones = {
                name: load_backbone(sources[name], params, device)
                for name, params in manifest.backbones.items()
            }
            self._experts = [
                load_expert(folder / EXPERTS / task, own, self.backbones[own.backbone])
                for task, own in manifest.experts.items()
            ]
            source = sources.get("question_encoder")
            self._encoder = source and QuestionEncoder(source, manifest.question_pooling, device)
        if not manifest.learned_options:  # Then nothing was trained or calibrated by another rule.
            for expert in self._experts:
                expert.vocabulary.option_rule = OPTION_RULE
        for backbone in self.backbones.values():
            backbone.remember_images(remembered_images)
        self._recent = {name: LRUCache[bytes, Tensor](remembered_images) for name in self.backbones}
        self._lock = threading.Lock()
        self.device = describe_device(self.backbones[MAIN_BACKBONE].device)
        self.needs_options = any(expert.needs_options for expert in self._experts)
        self._space = AnswerSpace(
            [expert.vocabulary for expert in self._experts],
            pooling_rule(manifest.pooling, manifest.pooling_settings),
        )

    def see(self, image: ImageSource) -> Picture:
        """It is encoded for the router at once, so that a bad file fails here."""
        picture = Picture(image_file(image))
        try:
            self._state(picture, MAIN_BACKBONE)
        except CvqaError as error:
            if isinstance(image, str | os.PathLike):
                raise CvqaError(f"{os.fspath(image)}: {error}") from error
            raise
        return picture

    def answer(self, rows: Sequence[Prepared]) -> list[Answer]:
        found: dict[int, Answer] = {}
        size, asked = len(rows), min(self.manifest.top_k, len(self._tasks))
        for own in self.backbones.values():
            longest = min(max(own.reader.lengths([row.question for row in rows])), own.max_tokens)
            most = max(own.pass_rows // asked, 1) if own.pass_rows else len(rows)
            size = min(size, rows_in_a_pass(most, longest))
        for has_options in (False, True):
            alike = [at for at, row in enumerate(rows) if bool(row.options) == has_options]
            for places in chunks(alike, size):
                found.update(zip(places, self._answer([rows[at] for at in places]), strict=True))
        return [found[at] for at in range(len(rows))]

    def inspect(self, rows: Sequence[Prepared]) -> dict[str, Any]:
        """The vectors that familiarity compares, and whether any task has a `known_image`."""
        vectors = self._vectors(self._questions(rows, MAIN_BACKBONE))
        summaries = [step.familiarity for step in self.judge.steps.values()]
        known, _ = recognise(summaries, vectors, self.judge.abstain.false_alarms)
        return {**vectors, "known_image": known.any(axis=1)}

    @torch.no_grad()
    def _answer(self, rows: Sequence[Prepared]) -> list[Answer]:
        seen = {name: self._questions(rows, name) for name in self.backbones}
        vectors, inputs = self._vectors(seen[MAIN_BACKBONE]), self.manifest.router_inputs
        if "fused" in inputs:
            vectors["fused"] = seen[MAIN_BACKBONE][0].encoding.features.half().cpu().numpy()
        weights = self._router.weights(np.hstack([vectors[name] for name in inputs]))
        votes = self._votes(seen, weights := keep_top(weights, self.manifest.top_k))
        ranks = max(len(row.options) for row in rows) or 1 + _ALTERNATIVES
        pooled, of_experts = pool_votes(
            self._space, np.arange(len(rows)), weights, votes, ranks, [row.options for row in rows]
        )
        read = [q.flaw or flaw for q, flaw in zip(seen[MAIN_BACKBONE], of_experts, strict=True)]
        flaws = read
        if self._encoder:
            routed = self._encoder.reader.flaws([row.question for row in rows])
            flaws = [unread or flaw for unread, flaw in zip(routed, read, strict=True)]
        withheld = np.array(list(map(bool, flaws)))
        judged = self.judge.judge(pooled.probabilities, weights, vectors, withheld)
        answers = []
        for at, (ranked, flaw, own) in enumerate(zip(pooled.answers, flaws, read, strict=True)):
            confidence, shares = float(judged.confidence[at]), pooled.probabilities[at].tolist()
            # Pooling ranks only the options that got some probability.
            ranked += sorted({*rows[at].options} - {*ranked})
            fields: dict[str, Any] = {
                "answer": ranked[0],
                "confidence": confidence,
                "abstained": bool(judged.abstained[at]),
                "reason": _reason(judged, at, flaw, shares[0]) if judged.abstained[at] else None,
                "experts": self._named(weights[at], votes, at),
                "alternatives": rank_alternatives(ranked, shares, confidence),
                "truncated": bool(own and own.is_cut),
                "familiar": False if flaw and not flaw.is_cut else judged.familiar[at],
                "model": self._digest,
            }
            options = {text: shares[ranked.index(text)] for text in rows[at].options}
            answers.append(ChoiceAnswer(**fields, options=options) if options else Answer(**fields))
        return answers

    def _questions(self, rows: Sequence[Prepared], name: str) -> list[Question]:
        """As the experts on one backbone get them."""
        backbone, texts = self.backbones[name], [row.question for row in rows]
        options = [sorted(row.options) for row in rows]
        configs = (own for own in self.manifest.experts.values() if own.backbone == name)
        encoding = LiveEncoding(
            backbone,
            lambda: [self._state(row.picture, name) for row in rows],
            texts,
            options,
            max((own.proposals for own in configs), default=0),
        )
        flaws = backbone.reader.flaws(texts, options)
        return [
            Question(
                row.question,
                options[at],
                flaws[at],
                partial(load_image, row.picture.content),
                encoding,
                at,
            )
            for at, row in enumerate(rows)
        ]

    def _vectors(self, questions: Sequence[Question]) -> dict[str, Floats]:
        vectors = {"image": questions[0].encoding.pooled_images.half().cpu().numpy()}
        if self._encoder:
            vectors["question"] = self._encoder.embed([question.text for question in questions])
        return vectors

    def _votes(self, seen: Mapping[str, Sequence[Question]], weights: Floats) -> dict[int, Vote]:
        chosen = {e: np.flatnonzero(own) for e, own in enumerate(weights.T) if own.any()}
        configs, steps = list(self.manifest.experts.values()), list(self.judge.steps.values())
        shares = [
            (self._experts[expert], [seen[configs[expert].backbone][row] for row in rows.tolist()])
            for expert, rows in chosen.items()
        ]
        return {
            expert: Vote.of(
                rows, opinion.rounded(len(self._experts[expert].vocabulary)), steps[expert].scaling
            )
            for (expert, rows), opinion in zip(chosen.items(), ask(shares), strict=True)
        }

    def _named(self, weights: Floats, votes: Mapping[int, Vote], row: int) -> dict[str, float]:
        found = {}
        for expert in np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)].tolist():
            rows, opinion, _ = votes[expert]
            gates = opinion.gates and opinion.gates[int(np.searchsorted(rows, row))]
            for name, share in (gates or {self._tasks[expert]: 1.0}).items():
                found[name] = share * float(weights[expert])
        return found

    def _state(self, picture: Picture, name: str) -> Tensor:
        """A second question about a recent image skips the image layers."""
        if name not in picture.states:
            with self._lock:
                state = (recent := self._recent[name]).get(picture.key)
            if state is None:  # Encoded alone, its bits cannot depend on what else was asked.
                [state] = encode_images(self.backbones[name], [load_image(picture.content)])
                if recent.maxsize:
                    with self._lock:
                        recent[picture.key] = state
            picture.states[name] = state
        return picture.states[name]


def _reason(judged: Judgement, row: int, flaw: Flaw | None, probability: float) -> str:
    if flaw:
        return NOT_WHOLE[flaw]
    if judged.strange[row]:
        return NEW_QUESTION if judged.known_image[row] else NEW_IMAGE
    return not_sure(judged.cutoffs[row]) if probability else NO_ANSWER
