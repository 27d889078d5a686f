"""What cue sources are asked, and what they give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

Cue = list[str]
"""One thing to look for, in several wordings. The first is the writer's own."""


@dataclass(frozen=True)
class CueRequest:
    """A question without its answer, which no writer ever sees."""

    id: str
    image: str
    path: Path
    question: str
    options: list[str]


@dataclass(frozen=True)
class OptionCues:
    positive: list[Cue] = field(default_factory=list)
    """What the image must show if the option is correct."""
    negative: list[Cue] = field(default_factory=list)
    """What it must not show."""

    def __bool__(self) -> bool:
        return bool(self.positive or self.negative)


ReplyOutcome = Literal["finished", "refused", "cut_off"]


class Reply(NamedTuple):
    text: str
    outcome: ReplyOutcome = "finished"
    token_limit: int | None = None
    """The user's limit when the reply was cut off."""


CueSource = Callable[[Sequence[CueRequest], int], list[list[OptionCues]]]
"""Each option's cues for each request. Another attempt, counted from 0, gives other cues."""
