"""Which option a row's answer names: by its text, its letter or its index."""

import re
from collections.abc import Callable
from string import ascii_lowercase

from cvqa.core.errors import CvqaError
from cvqa.data.choices.options import distinct
from cvqa.data.params import AnswerForm
from cvqa.data.parsing.records import BadRow, Log, Record, count, quote
from cvqa.data.tasks.labels import fold

_LETTER = re.compile(r"\(?([A-Za-z])(?:[).:]\s*(.*))?", re.DOTALL)
_INDEX = re.compile(r"[0-9]{1,4}")


def _by_text(key: str, options: list[str]) -> str | None:
    if key in options:
        return key
    alike = {option for option in options if fold(option) == fold(key)}
    return alike.pop() if len(alike) == 1 else None


def _at(position: int, options: list[str]) -> str | None:
    return (options[position] or None) if 0 <= position < len(options) else None


def _by_letter(key: str, options: list[str]) -> str | None:
    """B, b, (B), B. or B. followed by that option's text."""
    if not (match := _LETTER.fullmatch(key)):
        return None
    option = _at(ascii_lowercase.index(match[1].lower()), options)
    return (
        option if option and (not match[2] or fold(option) in map(fold, (match[2], key))) else None
    )


def _by_index(first: int) -> Callable[[str, list[str]], str | None]:
    return lambda key, options: _at(int(key) - first, options) if _INDEX.fullmatch(key) else None


_FORMS: dict[AnswerForm, tuple[str, Callable[[str, list[str]], str | None]]] = {
    "text": ("an option's text", _by_text),
    "letter": ("a letter", _by_letter),
    "index0": ("an index from 0", _by_index(0)),
    "index1": ("an index from 1", _by_index(1)),
}
ANY_FORM = list(_FORMS)


def settle_answers(records: list[Record], forms: list[AnswerForm], log: Log) -> int:
    """Leave each of one file's records with distinct options and the right one as its answer.

    A record comes with its answer as written, then with the answer's text if another column has
    that. One of `forms` holds for the whole file. Returns how many records repeated an option.
    """
    for record in records:
        if len(options := distinct(record.options or [])) < 2:
            cause = (
                f"has only one option, {quote(options[0])}; if that is several, "
                "set stream.list_separator to what parts them"
            )
            log.reject_record(record, BadRow("one option", cause))
    records = [record for record in records if not record.rejected]
    readings = {form: [_read(record, form) for record in records] for form in forms}
    form = _choose(records, readings)
    merged = 0
    for record, answer in zip(records, readings[form], strict=True):
        written = record.options or []
        if answer is None:
            log.reject_record(record, _mismatch(record, form))
        else:
            record.options, record.answers = distinct(written), [answer]
            merged += len(record.options) < sum(map(bool, written))
    return merged


def _read(record: Record, form: AnswerForm) -> str | None:
    key, *texts = record.answers
    options = record.options or []
    option = _FORMS[form][1](key, options)
    agreed = all(text == key or _by_text(text, options) in (option, None) for text in texts)
    return option if agreed else None


def _choose(records: list[Record], readings: dict[AnswerForm, list[str | None]]) -> AnswerForm:
    """The form that fits the most rows, unless another is plausible and gives other answers."""
    fits = {form: sum(map(bool, answers)) for form, answers in readings.items()}
    best = max(fits, key=fits.__getitem__)
    for form, answers in readings.items():
        pairs = list(zip(readings[best], answers, strict=True))
        # A few mistyped rows must not turn numbers into indices, or shift every index by one.
        plausible = fits[form] == fits[best] or (
            fits[form] > fits[best] / 2
            and (form == "text" or any(other and not one for one, other in pairs))
        )
        for record, (one, other) in zip(records, pairs, strict=True):
            if plausible and one and other and one != other:
                raise CvqaError(
                    f"{record.source.path}, {record.unit} {record.row}: the answer "
                    f"{quote(record.answers[0])} is {quote(one)} as {_FORMS[best][0]}, which fits "
                    f"{count(fits[best], 'row')}, but {quote(other)} as {_FORMS[form][0]}, which "
                    f"fits {fits[form]:,}. Set stream.answer_as to {best} or {form}."
                )
    return best


def _mismatch(record: Record, form: AnswerForm) -> BadRow:
    key, options = record.answers[0], record.options or []
    name, read = _FORMS[form]
    if option := read(key, options):
        cause = f"its answer is both {quote(record.answers[1])} and {quote(key)}, {quote(option)}"
        return BadRow("two answers", cause)
    listing = ", ".join(quote(option, 30) for option in distinct(options)[:8])
    cause = f"its answer {quote(key)}, read as {name}, is none of its options ({listing})"
    return BadRow("answer is no option", cause)
