"""The answers that one expert can give.

Its columns are its vocabulary, then one slot for each answer that the backbone proposed for the
question at hand. A slot is live only if the vocabulary lacks that answer.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.experts.answer_list import read_answer_list
from cvqa.experts.params import ExpertParams
from cvqa.metrics.accuracy import match_key, vqa_score
from cvqa.metrics.answers import trim_answer

UNUSED = -1


class Vocabulary:
    def __init__(self, answers: Sequence[str]) -> None:
        self.answers = list(answers)
        self._exact = {answer: column for column, answer in enumerate(answers)}
        self._alike: dict[str, list[int]] = defaultdict(list)
        for column, answer in enumerate(answers):
            self._alike[match_key(answer)].append(column)

    def __len__(self) -> int:
        return len(self.answers)

    def place(self, proposals: Sequence[str]) -> list[int]:
        """The column of each proposal, or UNUSED if it repeats an earlier one."""
        keys = [match_key(text) for text in proposals]
        columns = []
        for slot, (text, key) in enumerate(zip(proposals, keys, strict=True)):
            alike = self._alike.get(key, [len(self) + slot])
            columns.append(UNUSED if key in keys[:slot] else self._exact.get(text, alike[0]))
        return columns

    def scores(self, references: Sequence[str], proposals: Sequence[str]) -> dict[int, float]:
        """The VQA score of each column that can earn one."""
        keys = {match_key(reference) for reference in references}
        texts = {
            column: self.answers[column] for key in keys for column in self._alike.get(key, [])
        }
        for column, text in zip(self.place(proposals), proposals, strict=True):
            if column >= len(self):
                texts[column] = text
        return {column: vqa_score(text, references) for column, text in texts.items()}

    def counts(self, references: Iterable[Sequence[str]]) -> list[int]:
        """How many of these questions have each answer as their best."""
        earned = (self.scores(answers, []) for answers in references)
        best = Counter(max(sorted(scores), key=scores.__getitem__) for scores in earned if scores)
        return [best[column] for column in range(len(self))]

    def extended(self, other: "Vocabulary") -> "Vocabulary":
        """With `other`'s new answers at the end, so that old columns keep their places."""
        known = other.shared_with(self)
        new = [answer for answer, old in zip(other.answers, known, strict=True) if not old]
        return Vocabulary([*self.answers, *new])

    def shared_with(self, other: "Vocabulary") -> list[bool]:
        """For each answer, whether `other` has it in some spelling."""
        return [match_key(answer) in other._alike for answer in self.answers]

    def text(self, column: int, proposals: Sequence[str]) -> str:
        return self.answers[column] if column < len(self) else proposals[column - len(self)]


def learn_vocabulary(references: Sequence[Sequence[str]], params: ExpertParams) -> Vocabulary:
    allowed = read_answer_list(Path(params.answer_list)) if params.answer_list else None
    return build_vocabulary(references, params.min_answer_score, params.max_answers, allowed)


def build_vocabulary(
    references: Sequence[Sequence[str]], min_score: float, size: int, allowed: Iterable[str] | None
) -> Vocabulary:
    """The answers that score most on a task's training rows, each in its commonest spelling."""
    earned: dict[str, float] = defaultdict(float)
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for answers in references:
        for key, answer in {match_key(answer): answer for answer in answers}.items():
            earned[key] = round(earned[key] + vqa_score(answer, answers), 6)
        for answer in answers:
            spellings[match_key(answer)][trim_answer(answer)] += 1
    if allowed is not None:
        earned = {key: earned[key] for key in map(match_key, allowed) if key in earned}
        if not earned:
            raise CvqaError("expert.answer_list holds none of this task's training answers.")
    ranked = sorted(earned, key=lambda key: (-earned[key], key))
    kept = ([key for key in ranked if earned[key] >= min_score] or ranked)[:size]
    chosen = {key: min(spellings[key].items(), key=lambda s: (-s[1], s[0]))[0] for key in kept}
    # Unanimous annotators are matched letter for letter, so their spelling must stay on offer.
    required = {
        trim_answer(answers[0])
        for answers in references
        if (usual := chosen.get(match_key(answers[0]))) and not vqa_score(usual, answers)
    }
    return Vocabulary([*chosen.values(), *sorted(required)])
