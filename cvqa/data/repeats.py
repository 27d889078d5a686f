"""Rows that ask one question about one image again, and those whose answers then disagree."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any, TypeVar

from cvqa.data.notices import notice
from cvqa.data.parsing.records import Log, Record, count, quote
from cvqa.metrics.params import Scoring, task_choice
from cvqa.metrics.rules import ScoringRule, choose_rule, strictest

Item = TypeVar("Item")

_SHOWN = 5


@dataclass(frozen=True)
class Repeats:
    rows: int  # besides the first row of each question
    contradictions: list[list[Record]]

    def describe(self) -> dict[str, Any]:
        return {
            "repeated_rows": self.rows,
            "contradictions": [
                {
                    "image": group[0].image_name,
                    "question": group[0].question,
                    "rows": [
                        {
                            "file": str(r.source.path),
                            "unit": r.unit,
                            "row": r.row,
                            "answers": r.answers,
                        }
                        for r in group
                    ],
                }
                for group in self.contradictions
            ],
        }


def find_repeats(tasks: Mapping[str, list[Record]], scoring: Scoring, log: Log) -> Repeats:
    """Warn of repeats, which are kept. Tasks are searched together: a model is told no task."""
    # Keyed by texts, not tuples, which would set the garbage collector going through every row.
    asked = {name: list(map(_asked, records)) for name, records in tasks.items()}
    uses = Counter(chain.from_iterable(asked.values()))
    groups: dict[str, list[tuple[str, Record]]] = defaultdict(list)
    for name, records in tasks.items():
        for record, question in zip(records, asked[name], strict=True):
            if uses[question] > 1:
                groups[question].append((name, record))

    @cache
    def rule(name: str) -> ScoringRule:
        taught = (row.answers for row in tasks[name] if row.split != "test")
        return choose_rule(task_choice(scoring, name), taught)

    repeated, contradictions = [], []
    # By name, so that the warnings do not depend on the order of the rows.
    for group in sorted(groups.values(), key=lambda group: min(_subject(r) for _, r in group)):
        key = strictest(rule(name) for name, _ in group).key
        repeated.append(records := [record for _, record in group])
        if not set.intersection(*(_commonest(record, key) for record in records)):
            contradictions.append(records)
    repeats = Repeats(sum(map(len, repeated)) - len(repeated), contradictions)
    if repeated:
        log.warn(
            notice(
                "Rows that repeat another row's image and question: {n}. Each is kept, so "
                "such a question counts more than once in training and in scores.",
                f"Rows that repeat another row's image and question: {repeats.rows:,}, such as "
                f"{_question(repeated[0])}. Each is kept, so such a question counts more than once "
                "in training and in scores.",
                n=repeats.rows,
            )
        )
    if contradictions:
        log.warn(
            notice(
                "Repeated rows disagree on the answer to {n} question{s}.",
                "Repeated rows disagree on the answer to "
                f"{count(len(contradictions), 'question')}: "
                f"{listed(contradictions, _disagreement)}. `cvqa check` gives their rows. Mend "
                "them, or put the right answers in a file and name it in stream.corrections.",
                n=len(contradictions),
            )
        )
    return repeats


def question_key(question: str) -> str:
    """Equal for questions that differ only in case, spacing, a closing mark or `<image>`."""
    return " ".join(question.casefold().replace("<image>", " ").split()).rstrip("?. ")


def listed(items: Sequence[Item], show: Callable[[Item], str]) -> str:
    """The first few items, for a warning."""
    more = f"; and {len(items) - _SHOWN:,} more" if len(items) > _SHOWN else ""
    return "; ".join(map(show, items[:_SHOWN])) + more


def _asked(record: Record) -> str:
    options = "\0".join(sorted(record.options)) if record.options else ""
    return f"{record.image}\0{question_key(record.question)}\0{options}"


def _commonest(record: Record, key: Callable[[str], str]) -> set[str]:
    votes = Counter(map(key, record.answers))
    most = max(votes.values())
    return {answer for answer in votes if votes[answer] == most}


def _subject(record: Record) -> tuple[str, str]:
    return record.image_name, record.question


def _question(group: list[Record]) -> str:
    image, question = min(map(_subject, group))
    return f"{quote(question, 60)} about {quote(image, 40)}"


def _disagreement(group: list[Record]) -> str:
    answers = sorted({min(_commonest(record, str)) for record in group})
    return f"{_question(group)} ({' or '.join(quote(answer, 30) for answer in answers[:_SHOWN])})"
