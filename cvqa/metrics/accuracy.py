"""The VQA challenge's score of one answer. `rules` has it beside the other scoring rules."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal, get_args

from cvqa.core.errors import CvqaError
from cvqa.metrics.answers import normalize_answer, strip_punctuation, trim_answer

Rule = Literal["official", "legacy", "normalized"]
RULES: tuple[Rule, ...] = get_args(Rule)

_FULL_CREDIT_VOTES = 3


def vqa_score(prediction: str, references: Sequence[str], rule: Rule = "official") -> float:
    """Score one answer, from 0 to 1, against the answers of n annotators, of whom m agree with it.

    Each annotator is left out in turn, and min(1, matches among the others / 3) is averaged:
    [m min(1, (m - 1) / 3) + (n - m) min(1, m / 3)] / n. For n = 10 that is 0, 0.3, 0.6, 0.9, 1.

    Below four references that formula cannot reach 1, so the score is m / n, which the formula
    also gives at n = 4, and both sides are normalised under every rule. From four on, `rule` says
    what is normalised:

    - `official`: both sides, but nothing if the annotators are unanimous.
    - `legacy` (official before March 2021): the prediction; references only lose punctuation,
      and only if they differ.
    - `normalized`: both sides, always.
    """
    spell, scores = _score_table(tuple(references), rule)
    return scores.get(spell(prediction), 0.0)


# Cached because callers score many candidates against the same references.
@lru_cache(maxsize=1 << 14)
def _score_table(
    references: tuple[str, ...], rule: Rule
) -> tuple[Callable[[str], str], dict[str, float]]:
    """How to spell a prediction, and the score of each spelling that earns one."""
    if rule not in RULES:
        raise CvqaError(f"Unknown scoring rule {rule!r}: choose one of {', '.join(RULES)}.")
    if not references:
        raise CvqaError("A question with no reference answers cannot be scored.")
    spell: Callable[[str], str] = normalize_answer
    if len(references) <= _FULL_CREDIT_VOTES:
        spell = match_key
        votes = Counter(map(spell, references))
    elif rule == "legacy":
        unanimous = len(set(references)) == 1
        votes = Counter(references if unanimous else map(strip_punctuation, references))
    else:
        if rule == "official" and len(set(map(trim_answer, set(references)))) == 1:
            spell = trim_answer
        votes = Counter(map(spell, references))
    return spell, {answer: vote_credit(count, len(references)) for answer, count in votes.items()}


def match_key(answer: str) -> str:
    """The form in which the challenge's rules compare answers. It drops signs and symbols."""
    # `A`, `+` and `-` all normalise to nothing, which must not make them equal.
    return normalize_answer(answer) or trim_answer(answer).lower()


def vote_credit(matches: int, annotators: int) -> float:
    """The score of an answer that `matches` of the annotators gave. See `vqa_score`."""
    if annotators <= _FULL_CREDIT_VOTES:
        return matches / annotators
    one_left_out = matches * min(matches - 1, _FULL_CREDIT_VOTES)
    all_kept = (annotators - matches) * min(matches, _FULL_CREDIT_VOTES)
    return (one_left_out + all_kept) / (_FULL_CREDIT_VOTES * annotators)
