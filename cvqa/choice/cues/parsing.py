"""From a model's words to cues. What cannot be understood gives no cue, and never an error."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from cvqa.choice.cues.cue import Cue, OptionCues, paraphrased

_MOST_CUES, _MOST_WORDINGS, _MOST_CHARACTERS = 8, 5, 300
_MOST_OPENINGS = 200
_OPENING = re.compile(r'\{\s*"|\[\s*[{"]')
_THOUGHTS_BEGIN, _THOUGHTS_END = re.compile("<think(?:ing)?>"), re.compile("</think(?:ing)?>")


def parse_json(reply: str, options: int) -> list[OptionCues]:
    """The first JSON in `reply` with an entry for each option, whatever prose surrounds it.

    A reasoning model's thoughts hold drafts, so they are skipped. Some chat templates write the
    opening tag themselves, and a reply that was cut off lacks the closing one.
    """
    answer = _THOUGHTS_BEGIN.split(_THOUGHTS_END.split(reply)[-1])[0]
    for value in _json_values(answer):
        entries = value.get("options") if isinstance(value, dict) else value
        if isinstance(entries, list) and len(entries) == options:
            found = [_entry(entry) for entry in entries]
            if any(found):
                return found
    return [OptionCues()] * options


def parse_cues(listed: Any) -> list[Cue]:
    """A list of cues, each of them text or a list of wordings."""
    cues = []
    for cue in _as_list(listed)[:_MOST_CUES]:
        texts = (_clean(text) for text in _as_list(cue)[:_MOST_WORDINGS] if isinstance(text, str))
        if wordings := [text for text in texts if text]:
            cues.append(paraphrased(wordings))
    return cues


def excess(listed: list[Any]) -> str | None:
    """What `parse_cues` would cut from these."""
    cues = list(map(_as_list, listed))
    if len(cues) > _MOST_CUES:
        return f"over {_MOST_CUES} cues"
    if any(len(cue) > _MOST_WORDINGS for cue in cues):
        return f"a cue with over {_MOST_WORDINGS} wordings"
    if any(len(str(text)) > _MOST_CHARACTERS for cue in cues for text in cue):
        return f"a cue of over {_MOST_CHARACTERS} characters"
    return None


def _entry(entry: Any) -> OptionCues:
    if not isinstance(entry, dict):
        return OptionCues()
    return OptionCues(parse_cues(entry.get("positive")), parse_cues(entry.get("negative")))


def _json_values(text: str) -> Iterator[Any]:
    for opening in islice(_OPENING.finditer(text), _MOST_OPENINGS):
        with suppress(ValueError, RecursionError):
            yield json.JSONDecoder().raw_decode(text, opening.start())[0]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _clean(text: str) -> str:
    printable = "".join(c if c.isprintable() else " " for c in text[:_MOST_CHARACTERS])
    return " ".join(printable.split())
