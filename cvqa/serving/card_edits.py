"""Telling a user's lines in a model card from cvqa's, by a comment that lists the latter."""

import re
from difflib import SequenceMatcher

from cvqa.core.hashing import digest

_STAMP = re.compile(r"(?m)^<!-- cvqa wrote: ([0-9a-f ]*) -->\n?")


def stamped(card: str) -> str:
    text = _STAMP.sub("", card).rstrip("\n")
    return f"{text}\n\n<!-- cvqa wrote: {' '.join(_hashes(text.splitlines()))} -->\n"


def own_passages(card: str) -> list[str] | None:
    """What was added or changed since it was stamped. None if it has no stamp."""
    if not (stamp := _STAMP.search(card)):
        return None
    lines = _STAMP.sub("", card).splitlines()
    changes = SequenceMatcher(None, stamp[1].split(), _hashes(lines), autojunk=False).get_opcodes()
    found = ("\n".join(lines[start:end]) for kind, *_, start, end in changes if kind != "equal")
    return [passage.strip("\n") for passage in found if passage.strip()]


def _hashes(lines: list[str]) -> list[str]:
    return [digest(line.rstrip())[:4] for line in lines]
