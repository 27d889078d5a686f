"""The one interface to experts: they propose answers to a question, and score given ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from cvqa.backbones.base import Scored
from cvqa.backbones.generative.writing import Writing
from cvqa.experts.heads import list_options
from cvqa.experts.opinion import Listed, Opinion
from cvqa.experts.options import option_logits
from cvqa.experts.proposed import Proposals
from cvqa.experts.saving import Expert
from cvqa.metrics.rules import ScoringRule

Item = TypeVar("Item")
Shares = Sequence[tuple[Expert, int]]
"""Experts, each with the number of consecutive rows of the batch that go to it."""


class Consultation(ABC):
    """Some experts, each with its share of a batch of questions."""

    def __init__(self, shares: Shares) -> None:
        self._shares = shares
        self._experts = [expert for expert, count in shares for _ in range(count)]
        """Of each row."""

    @abstractmethod
    def propose(self) -> list[Opinion]:
        """For each share, its expert's answers, rounded as the tables keep them."""

    @abstractmethod
    def score(self, answers: Sequence[Sequence[str]]) -> list[Scored]:
        """For each row, what its expert makes of these answers."""

    def choose(self, options: Sequence[Sequence[str]]) -> list[Opinion]:
        """As `propose`, where each row's answer must be one of its options."""
        listed = self._list_options([sorted(own) for own in options])  # Order breaks no tie.
        return [Opinion.of_lists(own, len(e.vocabulary)) for e, own in self._by_share(listed)]

    @abstractmethod
    def _list_options(self, options: Sequence[Sequence[str]]) -> list[Listed]: ...

    def _by_share(self, rows: Sequence[Item]) -> Iterator[tuple[Expert, Sequence[Item]]]:
        start = 0
        for expert, count in self._shares:
            yield expert, rows[start : (start := start + count)]


class HeadConsultation(Consultation):
    """A head's list of answers is fixed: its vocabulary, and what the backbone proposed."""

    def __init__(self, shares: Shares, logits: list[Tensor], proposals: Proposals) -> None:
        super().__init__(shares)
        self.logits, self._proposals = logits, proposals
        self._slots = [[proposal.text for proposal in row] for row in proposals]

    def propose(self) -> list[Opinion]:
        # Near 0, float16 is finest: there go the logits that matter.
        return [
            Opinion((raw - raw.amax(1, True)).half().numpy(), slots)
            for raw, (_, slots) in zip(self.logits, self._by_share(self._slots), strict=True)
        ]

    def score(self, answers: Sequence[Sequence[str]]) -> list[Scored]:
        lines = [line for raw in self.logits for line in raw.log_softmax(1)]
        found, rows = [], zip(self._experts, lines, self._slots, answers, strict=True)
        for expert, line, slots, given in rows:
            columns = [expert.vocabulary.columns(text, slots) for text in given]
            log_probs = torch.stack([line[own].logsumexp(0) for own in columns])
            chosen = torch.tensor([int(line.argmax()) in own for own in columns])
            found.append(Scored(log_probs, chosen, torch.ones(len(given))))
        return found

    def _list_options(self, options: Sequence[Sequence[str]]) -> list[Listed]:
        vocabularies = [expert.vocabulary for expert in self._experts]
        lines = [line for raw in self.logits for line in raw]
        return list(map(list_options, lines, vocabularies, self._proposals, options))


class WriterConsultation(Consultation):
    """A generative expert proposes its `count` best answers, and can score any text."""

    def __init__(
        self,
        shares: Shares,
        writing: Writing,
        count: int,
        adapting: Callable[[Shares], AbstractContextManager[None]],
    ) -> None:
        super().__init__(shares)
        self._writing, self._count, self._adapting = writing, count, adapting

    @torch.no_grad()
    def propose(self) -> list[Opinion]:
        limits = [expert.answer_limit for expert, count in self._shares for _ in range(count)]
        with self._adapting(self._shares):
            written = self._writing.propose(self._count, limits)
        opinions = (
            Opinion.of_lists([merge_spellings(row, expert.vocabulary.rule) for row in own], 0)
            for expert, own in self._by_share(written)
        )
        cut = self._by_share(self._writing.unfinished)
        return [replace(own, unfinished=t) for own, (_, t) in zip(opinions, cut, strict=True)]

    @torch.no_grad()
    def score(self, answers: Sequence[Sequence[str]]) -> list[Scored]:
        with self._adapting(self._shares):
            return [Scored(*(part.cpu() for part in row)) for row in self._writing.score(answers)]

    def _list_options(self, options: Sequence[Sequence[str]]) -> list[Listed]:
        listed: list[Listed] = []
        for expert, texts, own in zip(self._experts, options, self.score(options), strict=True):
            logits = option_logits(own.log_probs, own.tokens, expert.vocabulary.option_rule)
            listed.append(list(zip(texts, logits.log_softmax(0).tolist(), strict=True)))
        return listed


def merge_spellings(written: Listed, rule: ScoringRule) -> Listed:
    """Spellings of one answer add up, under the first of them. The likeliest answer comes first."""
    merged: dict[str, tuple[str, float]] = {}
    for text, log_prob in written:
        spelling, total = merged.get(key := rule.key(text), (text, -np.inf))
        merged[key] = spelling, float(np.logaddexp(total, log_prob))
    return sorted(merged.values(), key=lambda answer: -answer[1])
