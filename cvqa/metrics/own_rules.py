"""A scoring rule of the user's own.

Files name it by its class, settings and files, as in `rules.py:Near {"share": 0.1} #1a2b3c4d`. So
whatever a rule has scored is scored again when any of them changes.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from cvqa.core.errors import CvqaError
from cvqa.core.plugins import build, check_settings, code_digest, load_class
from cvqa.metrics.spelling import plain_key

_FULL_NAME = re.compile(r"(?P<kind>\S+) (?P<settings>\{.*\}) #[0-9a-f]+")
_KEY = "stream.scoring_settings"


class Scorer(ABC):
    """What an answer earns."""

    def key(self, answer: str) -> str:
        """Spellings with one key are one answer. By default, as in the rule `plain`."""
        return plain_key(answer)

    @abstractmethod
    def score(self, answer: str, references: Sequence[str]) -> float:
        """From 0 to 1."""


_BASE: Any = Scorer


def full_name(kind: str, settings: Mapping[str, Any]) -> str:
    checked = check_settings(load_class("scoring", kind, _BASE), Scorer, settings, _KEY)
    files = code_digest("scoring", kind, lambda: build_scorer(kind, checked))
    return f"{kind} {json.dumps(checked)} #{files[:8]}"


def class_of(name: str) -> str | None:
    """None unless it is the full name of a user's rule."""
    return found["kind"] if (found := _FULL_NAME.fullmatch(name)) else None


def open_scorer(name: str) -> Scorer:
    found = _FULL_NAME.fullmatch(name)
    assert found
    return build_scorer(found["kind"], json.loads(found["settings"]))


def build_scorer(kind: str, settings: Mapping[str, Any]) -> Scorer:
    return build("scoring", kind, _BASE, settings, _KEY, _try_out)


def _try_out(scorer: Scorer) -> None:
    """A rule may read its files only when it is first used."""
    for answer, reference in (("yes", "yes"), ("yes", "no"), ("1", "2")):
        with suppress(Exception):  # It need not accept these answers.
            scorer.key(answer)
        with suppress(Exception):
            scorer.score(answer, [reference])


def checked_score(scorer: Scorer, answer: str, references: Sequence[str]) -> float:
    if (score := scorer.score(answer, references)) is None or not 0 <= score <= 1:
        raise CvqaError(
            f"the scoring rule {type(scorer).__name__} gave {score!r} to {answer!r}, and a score "
            "is from 0 to 1."
        )
    return float(score)
