"""One batch through the model: trunk, router, the chosen experts, pooling and calibration."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cvqa.backbones.base import State
from cvqa.backbones.blip_decoding import FEW_QUESTIONS, Decoding
from cvqa.backbones.device import moved
from cvqa.backbones.question_encoder import QuestionEncoder
from cvqa.backbones.reading import Flaw, rows_in_a_pass
from cvqa.backbones.registry import load_backbone
from cvqa.backbones.sources import Source
from cvqa.backbones.trunk import collate, encode_questions
from cvqa.backbones.untrained import rank_options
from cvqa.core.batching import chunks
from cvqa.experts.opinion import Opinion
from cvqa.experts.options import OPTION_RULE
from cvqa.experts.proposed import Proposals
from cvqa.experts.runner import ExpertRunner
from cvqa.experts.saving import load_expert
from cvqa.routing.familiarity import recognise
from cvqa.routing.judging import Judge, Judgement
from cvqa.routing.pooling import AnswerSpace, keep_top, pooling_rule, probabilities_of
from cvqa.routing.router import Router
from cvqa.routing.tables import Floats
from cvqa.serving.answer import (
    NEW_IMAGE,
    NEW_QUESTION,
    NOT_WHOLE,
    Answer,
    ChoiceAnswer,
    not_sure,
    rank_alternatives,
)
from cvqa.serving.manifest import EXPERTS, ROUTER, Manifest, Role

_ALTERNATIVES = 4

Options = Sequence[Sequence[str]]
"""Of each question in a batch. Empty if the batch is open-ended."""


class Predictor:
    """Nothing in it changes after loading. It rounds to float16 wherever the tables do."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        sources: Mapping[Role, Source],
        device: str,
        judge: Judge,
    ) -> None:
        self._manifest, self._tasks = manifest, list(manifest.tasks)
        self._router = Router.load(folder / ROUTER)
        self._judge, self._steps = judge, list(judge.steps.values())
        self._digest = manifest.short_digest
        # Building layers draws random numbers, which belong to the caller.
        with torch.random.fork_rng(devices=[]):
            self.backbone = load_backbone(sources["backbone"], manifest.backbone, device)
            self._experts = [load_expert(folder / EXPERTS / t, self.backbone) for t in self._tasks]
            source = sources.get("question_encoder")
            self._encoder = source and QuestionEncoder(source, manifest.question_pooling, device)
        if not manifest.learned_options:  # Then nothing was trained or calibrated by an older rule.
            for expert in self._experts:
                expert.vocabulary.option_rule = OPTION_RULE
        self._runner = ExpertRunner(self.backbone, manifest.own_proposals)
        rows, asked = self.backbone.pass_rows, min(manifest.top_k, len(self._tasks))
        self._most_questions = rows and max(rows // asked, 1)
        self._space = AnswerSpace(
            [expert.vocabulary for expert in self._experts],
            pooling_rule(manifest.pooling, manifest.pooling_settings),
        )

    def answer(
        self,
        images: Sequence[Tensor],
        questions: Sequence[str],
        options: Sequence[Sequence[str] | None],
    ) -> list[Answer]:
        """`images` holds what `encode_images` made of each question's image."""
        found: dict[int, Answer] = {}
        longest = min(max(self.backbone.reader.lengths(questions)), self.backbone.max_tokens)
        size = rows_in_a_pass(self._most_questions or len(questions), longest)
        for has_options in (False, True):
            alike = [row for row, own in enumerate(options) if bool(own) == has_options]
            for rows in chunks(alike, size):
                given = [own for row in rows if (own := options[row])]
                asked = [images[row] for row in rows], [questions[row] for row in rows], given
                found.update(zip(rows, self._answer(*asked), strict=True))
        return [found[row] for row in range(len(questions))]

    def embed(self, images: Sequence[Tensor], questions: Sequence[str]) -> dict[str, Floats]:
        """The pooled images, and the embedded questions if the router reads them."""
        vectors = {"image": torch.stack(list(map(self.backbone.pool_image, images))).numpy()}
        return vectors | ({"question": self._encoder.embed(questions)} if self._encoder else {})

    def inspect(self, images: Sequence[Tensor], questions: Sequence[str]) -> dict[str, Any]:
        """The vectors of `embed`, and under `known_image` whether any task knows the image."""
        vectors, summaries = self.embed(images, questions), [s.familiarity for s in self._steps]
        known, _ = recognise(summaries, vectors, self._judge.abstain.false_alarms)
        return {**vectors, "known_image": known.any(axis=1)}

    @torch.no_grad()
    def _answer(
        self, images: Sequence[Tensor], questions: Sequence[str], options: Options
    ) -> list[Answer]:
        state = collate(encode_questions(self.backbone, images, questions), self.backbone.device)
        fused, pending = self._describe(state, len(questions), options)
        vectors = self.embed(images, questions)
        weights = keep_top(self._route(fused, vectors), self._manifest.top_k)
        opinions = self._consult(state, pending, torch.tensor(vectors["image"]), weights, options)
        votes = {
            expert: (probabilities_of(self._steps[expert].scaling.apply_to(own)), own.slots)
            for expert, own in opinions.items()
        }
        ranks = max(map(len, options), default=1 + _ALTERNATIVES)
        pooled = self._space.pool(weights, lambda expert, _: votes[expert], ranks)

        flaws = self.backbone.reader.flaws(questions, options)
        cut = [bool(flaw and flaw.is_cut) for flaw in flaws]
        if self._encoder:
            routed = self._encoder.reader.flaws(questions)
            flaws = [unread or flaw for unread, flaw in zip(routed, flaws, strict=True)]
        for expert, own in opinions.items():
            for row, texts in zip(np.flatnonzero(weights[:, expert]), own.unfinished, strict=False):
                if pooled.answers[row][0] in texts:
                    flaws[row], cut[row] = flaws[row] or Flaw.LONG_ANSWER, True
        withheld = np.array(list(map(bool, flaws)))
        judged = self._judge.judge(pooled.probabilities, weights, vectors, withheld)
        confidences = judged.confidence.tolist()
        answers = [
            Answer(
                answer=ranked[0],
                confidence=confidences[row],
                abstained=bool(judged.abstained[row]),
                reason=self._reason(judged, row, flaw) if judged.abstained[row] else None,
                experts=self._name_weights(weights[row]),
                alternatives=rank_alternatives(
                    ranked, pooled.probabilities[row].tolist(), confidences[row]
                ),
                truncated=cut[row],
                familiar=False if flaw and not flaw.is_cut else judged.familiar[row],
                model=self._digest,
            )
            for row, (ranked, flaw) in enumerate(zip(pooled.answers, flaws, strict=True))
        ]
        if not options:
            return answers
        return list(map(self._among, answers, options, pooled.answers, pooled.probabilities))

    def _among(
        self, answer: Answer, options: Sequence[str], ranked: list[str], probabilities: Floats
    ) -> ChoiceAnswer:
        """Pooling ranks only the options that got some probability."""
        ranked = [*ranked, *sorted({*options} - {*ranked})]
        shares = dict(zip(ranked, probabilities.tolist(), strict=False))
        changes: dict[str, Any] = {
            "alternatives": rank_alternatives(ranked, list(shares.values()), answer.confidence),
        }
        return ChoiceAnswer(**vars(answer) | changes, options={o: shares[o] for o in options})

    def _describe(
        self, state: State, rows: int, options: Options
    ) -> tuple[Tensor | None, Proposals | Decoding]:
        """The untrained feature and the proposals, computing only those that are used.

        The decoding of a few questions is left unfinished, so that the experts can join a step.
        """
        backbone, count = self.backbone, self._manifest.proposals
        if not count:
            routes_by_it = "fused" in self._manifest.router_inputs
            return backbone.top(state) if routes_by_it else None, [[] for _ in range(rows)]
        if options:
            return rank_options(backbone, state, options)
        if rows <= FEW_QUESTIONS and (decoding := backbone.shared_decoding(state)):
            return decoding.start(), decoding
        return backbone.propose(state, count)

    def _route(self, fused: Tensor | None, vectors: Mapping[str, Floats]) -> Floats:
        inputs = {**vectors} | ({} if fused is None else {"fused": fused.half().cpu().numpy()})
        names = self._manifest.router_inputs
        return self._router.weights(np.hstack([inputs[name] for name in names]))

    def _consult(
        self,
        state: State,
        proposals: Proposals | Decoding,
        images: Tensor,
        weights: Floats,
        options: Options,
    ) -> dict[int, Opinion]:
        """Each chosen expert's opinion of the rows that chose it. They share their passes."""
        experts, rows = (part.tolist() for part in np.nonzero(weights.T))
        chosen, counts = (part.tolist() for part in np.unique(experts, return_counts=True))
        shares = [(self._experts[e], count) for e, count in zip(chosen, counts, strict=True)]
        given: State | Tensor
        if isinstance(proposals, Decoding):
            with self._runner.adapting(shares):
                given = proposals.branch(self._manifest.proposals, restarts=rows)
            proposals = proposals.finish()
        else:
            given = {key: value[rows] for key, value in state.items()}
        seen = moved(images[rows], self.backbone.device).float()
        asked = self._runner.consult(given, [proposals[row] for row in rows], shares, seen)
        opinions = asked.choose([options[row] for row in rows]) if options else asked.propose()
        return dict(zip(chosen, opinions, strict=True))

    def _name_weights(self, weights: Floats) -> dict[str, float]:
        order = np.argsort(-weights, kind="stable")
        return {self._tasks[expert]: float(weights[expert]) for expert in order if weights[expert]}

    def _reason(self, judged: Judgement, row: int, flaw: Flaw | None) -> str:
        if flaw:
            return NOT_WHOLE[flaw]
        if judged.strange[row]:
            return NEW_QUESTION if judged.known_image[row] else NEW_IMAGE
        return not_sure(judged.cutoffs[row])
