"""Answer normalisation, equal to that of the official VQA scorer, quirks included."""

import re
from functools import lru_cache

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
