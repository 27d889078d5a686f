"""The kind `generative`: an adapter on a model that writes its answers, and how it learns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cvqa.backbones.base import Likelihoods
from cvqa.backbones.device import moved
from cvqa.backbones.generative.backbone import Generator
from cvqa.backbones.generative.writing import Generation
from cvqa.backbones.reading import MOST_ANSWER_TOKENS, answer_limit
from cvqa.backbones.trunk import collate
from cvqa.core.batching import chunks
from cvqa.core.hashing import derive_seed
from cvqa.experts.adapters import AdapterExpert, adapting, by_share, fresh_lora, rows_of
from cvqa.experts.card import expert_card
from cvqa.experts.expert import Shares
from cvqa.experts.loop import Learner, expert_optimization, fit
from cvqa.experts.opinion import Listed, Opinion
from cvqa.experts.options import option_logits
from cvqa.experts.params import ExpertParams
from cvqa.experts.questions import Question
from cvqa.experts.task import Task
from cvqa.metrics.rules import ScoringRule
from cvqa.migrations.records import read_expert_record

_LEAST_LOG_SCORE = -1e4  # has the weight of -inf, without its NaNs

Examples = Sequence[tuple[Task, int]]


class GenerativeExpert(AdapterExpert):
    """It proposes its best few answers, and can score any text."""

    backbone: Generator
    answer_limit: int
    """The most tokens that it writes."""

    def train(self, task: Task, folder: Path) -> dict[str, Any]:
        backbone, params = self.backbone, task.params
        train, val = ([(task, row) for row in task.rows(split)] for split in ("train", "val"))
        longest = backbone.longest_answer(task.taught_answers)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(derive_seed(params.seed, task.name))
            with fresh_lora(backbone, params) as adapted:
                learner = LikelihoodLearner(f"training {task.name}", backbone, train, val, params)
                history = fit(learner, task.checkpoint)
                card = expert_card(task.name, backbone, longest)
                record = self.save_adapter(adapted, folder, card, **backbone.adapter_settings)
        return {"longest_answer": longest, "training": history, **record}

    def load(self, folder: Path) -> None:
        super().load(folder)
        longest = read_expert_record(folder).get("longest_answer", MOST_ANSWER_TOKENS)
        self.answer_limit = answer_limit(self.backbone.params, longest)

    def score(
        self, questions: Sequence[Question], answers: Sequence[Sequence[str]]
    ) -> list[Likelihoods]:
        return _score([(self, questions)], answers)

    @classmethod
    def ask_together(cls, shares: Shares) -> list[Opinion]:
        if shares[0][1][0].options:
            scored = _score(shares, [question.options for _, own in shares for question in own])
            return [own._among_options(asked, scored[at]) for own, asked, at in by_share(shares)]
        generation = _generation(shares)
        limits = [expert.answer_limit for expert, own in shares for _ in own]
        with adapting(shares):
            written = generation.propose(shares[0][0].config.settings["proposals"], limits)
        return [
            replace(
                Opinion.of_lists(
                    [merge_spellings(row, own.vocabulary.rule) for row in written[at]]
                ),
                unfinished=generation.unfinished[at],
            )
            for own, _, at in by_share(shares)
        ]

    def _among_options(
        self, questions: Sequence[Question], scored: Sequence[Likelihoods]
    ) -> Opinion:
        rows = []
        for question, own in zip(questions, scored, strict=True):
            logits = option_logits(own.log_probs, own.tokens, self.vocabulary.option_rule)
            rows.append(list(zip(question.options, logits.log_softmax(0).tolist(), strict=True)))
        return Opinion.of_lists(rows)


def _score(shares: Shares, answers: Sequence[Sequence[str]]) -> list[Likelihoods]:
    generation = _generation(shares)
    with adapting(shares):
        return [Likelihoods(*(part.cpu() for part in row)) for row in generation.score(answers)]


def _generation(shares: Shares) -> Generation:
    """Scoring and then proposing continue one, and so run each question's tokens once."""
    encoding, rows = rows_of(shares)
    if encoding.started[0] != (key := ([id(expert) for expert, _ in shares], rows)):
        encoding.started = key, shares[0][0].backbone.generation(encoding.states(rows))
    return encoding.started[1]


def merge_spellings(written: Listed, rule: ScoringRule) -> Listed:
    """Spellings of one answer add up, under the first of them. The likeliest answer comes first."""
    merged: dict[str, tuple[str, float]] = {}
    for text, log_prob in written:
        spelling, total = merged.get(key := rule.key(text), (text, -np.inf))
        merged[key] = spelling, float(np.logaddexp(total, log_prob))
    return sorted(merged.values(), key=lambda answer: -answer[1])


def log_utility(scored: Likelihoods, scores: Sequence[float], among_options: bool) -> Tensor:
    """log sum_a s_a p(a) over a row's candidates. The probabilities of options sum to 1."""
    log_probs = scored.log_probs
    if among_options:
        log_probs = option_logits(log_probs, scored.tokens).log_softmax(0)
    log_scores = moved(scores, log_probs.device).log().clamp(min=_LEAST_LOG_SCORE)
    return (log_probs + log_scores).logsumexp(0)


class LikelihoodLearner(Learner):
    """Its loss is -log utility: the softmax loss of heads, with every text as a column.

    `recall` gives further rows for each batch.
    """

    advice = "lower its learning rate."

    def __init__(
        self,
        label: str,
        backbone: Generator,
        train: Examples,
        val: Examples,
        params: ExpertParams,
        recall: Callable[[], Examples] = list,
    ) -> None:
        self._backbone, self._train, self._val, self._recall = backbone, train, val, recall
        self.label, self.train_rows, self.has_validation = label, len(train), bool(val)
        self.changing = [weight for weight in backbone.model.parameters() if weight.requires_grad]
        self.optimization = expert_optimization(self.changing, None, params)

    def gradients(
        self, batches: Sequence[Sequence[int]], head_only: bool, done: Callable[[], float]
    ) -> Iterator[None]:
        for places in batches:
            batch = [*(self._train[at] for at in places), *self._recall()]
            for part in _passes(batch):
                (_losses(self._backbone, part)[0].sum() / len(batch)).backward()
            yield

    def validate(self, head_only: bool) -> dict[str, float]:
        """The score is the mean utility, which needs no generation."""
        found = [torch.stack(_losses(self._backbone, part)) for part in _passes(self._val)]
        return dict(zip(("loss", "score"), torch.cat(found, 1).mean(1).tolist(), strict=True))


def _passes(rows: Examples) -> list[Examples]:
    longest = max(task.states.length(row) for task, row in rows)
    return list(chunks(rows, rows[0][0].states.most_rows(len(rows), longest)))


def _losses(backbone: Generator, batch: Examples) -> tuple[Tensor, Tensor]:
    """Each row's loss and utility. A row in which nothing can score has neither."""
    state = collate([task.states.read(row) for task, row in batch], torch.device("cpu"))
    candidates = [task.candidates(row) for task, row in batch]
    scored = backbone.generation(state).score(list(map(list, candidates)))
    found = torch.stack(
        [
            log_utility(own, list(scores.values()), bool(task.options[row]))
            for (task, row), scores, own in zip(batch, candidates, scored, strict=True)
        ]
    )
    return -found * moved([any(own.values()) for own in candidates], found.device), found.exp()
