"""The VQA challenge's normalisation and score, equal to its scorer's, quirks included.

`rules` has it beside the other scoring rules.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal, get_args

from cvqa.core.errors import CvqaError

Rule = Literal["official", "legacy", "normalized"]
RULES: tuple[Rule, ...] = get_args(Rule)

_FULL_CREDIT_VOTES = 3
_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_COMMA_IN_NUMBER = re.compile(r"[0-9],[0-9]")
_STOP_OUTSIDE_NUMBER = re.compile(r"\.(?![0-9])")
_MOST_STOPS_DELETED = 32  # The official script passes a flag where `re.sub` expects a count.
_ARTICLES = frozenset({"a", "an", "the"})
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten"
_CONTRACTIONS = """
    ain't aren't can't could've couldn't didn't doesn't don't hadn't hasn't haven't he'd he's how'd
    how'll how's isn't it'd it'll ma'am mightn't might've mustn't must've needn't not've o'clock
    oughtn't shan't should've shouldn't somebody'll somebody's someone'd someone'll someone's
    something'd something'll that's there'd there're there's they'd they'll they're they've 'twas
    wasn't we've weren't what'll what're what's what've when's where'd where's where've who'd who'll
    who's who've why'll why're why's won't would've wouldn't y'all you'd you'll you're you've
    couldn't've hadn't've he'd've it'd've mightn't've she'd've shouldn't've somebody'd've
    someone'd've something'd've there'd've they'd've we'd've who'd've wouldn't've you'd've y'all'll
    y'all'd've 'ow's'at
"""
_RESPELLINGS = {
    # A contraction is repaired when exactly one of its apostrophes is missing.
    **{
        word[:index] + word[index + 1 :]: word
        for word in _CONTRACTIONS.split()
        for index, letter in enumerate(word)
        if letter == "'"
    },
    "somebody'd": "somebodyd",  # Backwards in the official table too.
    **{word: str(number) for number, word in enumerate(_NUMBER_WORDS.split())},
    "none": "0",
}


def trim_answer(text: str) -> str:
    """Turn newlines and tabs into spaces, and trim both ends."""
    return text.replace("\n", " ").replace("\t", " ").strip()


def strip_punctuation(text: str) -> str:
    """Delete marks or turn them into spaces: `1,000` gives `1000`, `t-shirt` gives `t shirt`."""
    delete_all = _COMMA_IN_NUMBER.search(text) is not None
    stripped = text
    for mark in _MARKS:
        if mark in text:
            delete = delete_all or f"{mark} " in text or f" {mark}" in text
            stripped = stripped.replace(mark, "" if delete else " ")
    return _STOP_OUTSIDE_NUMBER.sub("", stripped, count=_MOST_STOPS_DELETED)


@lru_cache(maxsize=1 << 18)
def normalize_answer(text: str) -> str:
    """Lower-case, without punctuation and articles, with digits and repaired contractions."""
    words = strip_punctuation(trim_answer(text)).lower().split()
    return " ".join(_RESPELLINGS.get(word, word) for word in words if word not in _ARTICLES)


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
