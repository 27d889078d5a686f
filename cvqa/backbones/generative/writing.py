"""Answers to a batch of questions: the likelihood of given ones, and a search for the best."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from cvqa.backbones.base import Likelihoods, State
from cvqa.backbones.device import moved
from cvqa.backbones.generative.branches import Token
from cvqa.backbones.generative.chat import Chat
from cvqa.backbones.generative.language import LanguageModel
from cvqa.core.batching import chunks

_BEAM_GAP = math.log(20)  # A beam this much less likely than the best is dropped.
_STATES_AT_ONCE = 256  # Each becomes a probability for every token of the vocabulary.

Path = tuple[int, tuple[int, ...]]
"""A row, and the tokens of an answer so far."""


class _Beam(NamedTuple):
    log_prob: float
    tokens: tuple[int, ...]
    ended: bool
    cut: bool = False


class Generation:
    """No token is run twice, however many answers begin with it and whichever call asks.

    Given answers are cut to `max_given` tokens, and by default written ones to `max_written`.
    """

    def __init__(
        self, language: LanguageModel, chat: Chat, state: State, max_given: int, max_written: int
    ) -> None:
        # Passes are laid out by the host, so a state that is still there spares a wait.
        self._language, self._chat, self._images = language, chat, state["image"].cpu()
        self._moved = partial(moved, device=language.device)
        self._max_given, self._max_written = max_given, max_written
        rows = zip(state["tokens"].tolist(), state["mask"].sum(1).tolist(), strict=True)
        self._questions = [tokens[:length] for tokens, length in rows]
        self._tokens: dict[Path, Token] = {}
        self._places: dict[Path, int] = {}
        """Of each path's last state in `_states`."""
        self.unfinished: list[list[str]] = []
        """For each row, those of the answers last proposed that the limit cut short."""

    def features(self) -> Tensor:
        """The mean state of each question's tokens, scaled so that its entries are near 1."""
        self._run([])
        ends = (self._places[row, ()] + 1 for row in range(len(self._questions)))
        spans = zip(ends, map(len, self._questions), strict=True)
        means = torch.stack([self._states[end - size : end].float().mean(0) for end, size in spans])
        return rms_norm(means, means.shape[1:])

    def score(self, answers: Sequence[Sequence[str]]) -> list[Likelihoods]:
        """log p(answer) = the sum of log p(token | those before), the closing token included."""
        given = [
            (row, (*self._chat.answer(text)[: self._max_given], self._chat.end))
            for row, own in enumerate(answers)
            for text in own
        ]
        steps = [[((row, ids[:at]), token) for at, token in enumerate(ids)] for row, ids in given]
        following: dict[Path, list[int]] = defaultdict(list)
        # Sorted, so that not even rounding depends on the order that the answers came in.
        for path, token in (ordered := sorted({step for own in steps for step in own})):
            following[path].append(token)
        self._run(following)
        values, is_best = [], []
        for paths in chunks(list(following), _STATES_AT_ONCE):
            log_probs = self._next(paths)
            lines = [line for line, path in enumerate(paths) for _ in following[path]]
            tokens = [token for path in paths for token in following[path]]
            rows, columns = self._moved([lines, tokens])
            values.append(log_probs[rows, columns])
            is_best.append(values[-1] == log_probs.detach().amax(1)[rows])
        place = {step: at for at, step in enumerate(ordered)}
        places = self._moved([place[step] for own in steps for step in own])
        by_answer, by_row = list(map(len, steps)), list(map(len, answers))
        totals = torch.stack([own.sum() for own in torch.cat(values)[places].split(by_answer)])
        greedy = torch.stack([own.all() for own in torch.cat(is_best)[places].split(by_answer)])
        parts = totals, greedy, self._moved(by_answer)
        return list(map(Likelihoods, *(part.split(by_row) for part in parts)))

    def propose(self, count: int, limits: Sequence[int] = ()) -> list[list[tuple[str, float]]]:
        """Each row's best answers by beam search, with their log-probabilities, the best first.

        With a `count` of 1 this is greedy decoding. No answer is empty of tokens, or has more
        than its row's limit.
        """
        limits = limits or [self._max_written] * len(self._questions)
        beams, end = [[_Beam(0.0, (), False)] for _ in self._questions], self._chat.end
        while live := [(r, beam) for r, own in enumerate(beams) for beam in own if not beam.ended]:
            self._run(paths := [(row, beam.tokens) for row, beam in live])
            beams = [[beam for beam in own if beam.ended] for own in beams]
            steps = self._likeliest(paths, count, limits)
            for (row, beam), (best, cut) in zip(live, steps, strict=True):
                for log_prob, token in best:
                    tokens = beam.tokens if token == end else (*beam.tokens, token)
                    beams[row].append(_Beam(beam.log_prob + log_prob, tokens, token == end, cut))
            beams = [_best_beams(own, count) for own in beams]
        text = self._chat.text
        self.unfinished = [[text(list(b.tokens)) for b in own if b.cut] for own in beams]
        return [[(text(list(b.tokens)), b.log_prob) for b in own] for own in beams]

    def _likeliest(
        self, paths: Sequence[Path], count: int, limits: Sequence[int]
    ) -> Iterable[tuple[list[tuple[float, int]], bool]]:
        """Each path's next tokens, and whether it is closed where the model would go on."""
        end, length = self._chat.end, len(paths[0][1])
        for part in chunks(paths, _STATES_AT_ONCE):
            log_probs = self._next(part)
            if not length:
                log_probs[:, end] = -torch.inf
            found = (own.tolist() for own in (log_probs[:, end], *log_probs.topk(count)))
            for (row, _), closing, values, tokens in zip(part, *found, strict=True):
                if length == limits[row]:
                    yield [(closing, end)], tokens[0] != end
                else:
                    yield list(zip(values, tokens, strict=True)), False

    def _next(self, paths: Sequence[Path]) -> Tensor:
        places = self._moved([self._places[path] for path in paths])
        return self._language.next_token(self._states[places])

    def _run(self, paths: Iterable[Path]) -> None:
        """One pass over those that are new. Each one's beginning is among them, or has been run."""
        new = {path for path in paths if path not in self._tokens}
        if first := not self._tokens:
            self._branches, roots, openings = self._language.begin(self._images)
            self._shifts = [int(own.positions[0, -1]) - len(own.embeddings) for own in openings]
            new |= {(row, ()) for row in range(len(roots))}
        elif not new:
            return
        tokens, ids, openers = [], list[int](), []
        before = 0 if first else len(self._states)
        for row, path in sorted(new):
            token = self._tokens[row, path[:-1]] if path else roots[row]
            if not path:  # The opening's last token has an embedding of its own, put in below.
                openers.append(len(ids))
            ids += (added := [path[-1]] if path else [0, *self._questions[row]])
            tokens += [token := self._branches.grow(token) for _ in added]
            self._tokens[row, path], self._places[row, path] = token, before + len(tokens) - 1
        embeddings = self._language.embed(ids)
        if first:
            last = torch.stack([own.embeddings[-1] for own in openings])
            embeddings[self._moved(openers)] = self._moved(last)
        positions = [token.sees.bit_count() + self._shifts[token.row] for token in tokens]
        states = self._language.run(self._branches, tokens, embeddings, self._moved([positions]))
        self._states: Tensor = states if first else torch.cat([self._states, states])


def _best_beams(beams: list[_Beam], count: int) -> list[_Beam]:
    kept = sorted(beams, key=lambda beam: -beam.log_prob)[:count]
    return [beam for beam in kept if beam.log_prob >= kept[0].log_prob - _BEAM_GAP]
