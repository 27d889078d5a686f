"""A number as a spreadsheet set to English shows it, by its format code (ECMA-376, 18.8.31)."""

import datetime
import re
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

_TOKEN = re.compile(
    r"""
      "(?P<quoted>[^"]*)" | \\(?P<escaped>.) | \[\$(?P<currency>[^-\]]*)[^\]]*\]
    | [_*]. | \[(?:[a-z]{3,}\d*)\]  # padding and colours
    | (?P<digits>
        General | (?:[#0]+\\?\ )?\?{1,3}/(?:\?{1,3}|[1-9]\d{0,3})
      | [#0?]+(?:,[#0?]{3})*(?:\.[#0?]{1,30})? | \.[#0?]{1,30}
      )
    | (?P<sign>[^\w\[@.,/])
    | (?P<unknown>.)
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_LONGEST_CODE = 255  # as in Excel
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)


@dataclass(frozen=True)
class Formatted:
    """A cell that does not show its bare value."""

    value: float | datetime.time
    text: str | None  # None if the format is not understood
    place: str  # such as C7

    def __str__(self) -> str:
        return str(self.value)


@dataclass(frozen=True)
class _Pattern:
    before: str = ""
    digits: str = ""
    after: str = ""
    percent: bool = False

    @property
    def marks(self) -> str:
        return self.before + self.after


def shown(value: float | datetime.time, code: str) -> str | None:
    """None for a format with conditions, an exponent, scaling or several groups of digits."""
    if isinstance(value, datetime.time):
        return _clock(value, code.lower())
    patterns = _patterns(code) if len(code) <= _LONGEST_CODE else ()
    # A code has up to three parts for numbers: positive; negative; zero.
    part = 1 if value < 0 else 2 if value == 0 else 0
    own = part < len(patterns)
    number = abs(Decimal(f"{value:.15g}") if isinstance(value, float) else Decimal(value))
    if not patterns or None in patterns or not number.is_finite():
        return None
    positive = patterns[0] or _Pattern()
    pattern = (own and patterns[part]) or positive
    digits = _digits(number * 100 if pattern.percent else number, pattern.digits)
    # Excel offers `0;[Red]0`, in which only the colour tells -5 from 5.
    signed = own and not {*pattern.marks} <= {*positive.marks, " "}
    minus = "-" if value < 0 and not signed and re.search("[1-9]", digits) else ""
    return minus + (pattern.before + digits + pattern.after).strip() or None


@lru_cache(maxsize=256)
def _patterns(code: str) -> tuple[_Pattern | None, ...]:
    parts = re.findall(r"""((?:"[^"]*"|\\.|[^;])*);""", code + ";")
    return tuple(_pattern(part) for part in parts[:3] if part != "@")


def _pattern(part: str) -> _Pattern | None:
    texts, digits, percent = ["", ""], "", False
    for token in _TOKEN.finditer(part):
        kind = token.lastgroup
        if kind == "unknown" or (kind == "digits" and digits):
            return None
        if kind == "digits":
            digits = token[kind].replace("\\", "")
        elif kind:
            texts[bool(digits)] += token[kind]
            percent |= token["sign"] == "%"
    return _Pattern(texts[0], digits, texts[1], percent)


def _digits(number: Decimal, pattern: str) -> str:
    if not pattern:
        return ""
    if pattern.lower() == "general":
        return f"{number.normalize():f}"
    if "/" in pattern:
        return _fraction(Fraction(number), pattern)
    integer, _, decimals = pattern.partition(".")
    rounded = number.quantize(Decimal(1).scaleb(-len(decimals)), context=_ROUNDING)
    whole, _, rest = f"{rounded:f}".partition(".")
    whole = whole.lstrip("0").zfill(integer.count("0"))
    if "," in integer:
        whole = re.sub(r"(?<=\d)(?=(?:\d{3})+$)", ",", whole)
    rest = rest.rstrip("0").ljust(len(decimals.rstrip("#?")), "0")
    return f"{whole}.{rest}" if rest else whole


def _fraction(number: Fraction, pattern: str) -> str:
    below = pattern.partition("/")[2]
    if below.isdecimal():
        parts = int(below)
    else:
        parts = number.limit_denominator(10 ** len(below) - 1).denominator
    above = int(number * parts + Fraction(1, 2))
    if " " not in pattern:
        return f"{above}/{parts}"
    whole, above = divmod(above, parts)
    return f"{whole or ''} {above}/{parts}".strip() if above else str(whole)


def _clock(time: datetime.time, code: str) -> str | None:
    if not (hours := re.search(r"(h+)\\?:mm(?!\\?:ss\.)", code)):
        return None
    twelve = "am/pm" in code
    hour = (time.hour - 1) % 12 + 1 if twelve else time.hour
    seconds = f":{time:%S}" if time.second and "ss" in code else ""
    half = (" AM" if time.hour < 12 else " PM") if twelve else ""
    return f"{hour:0{len(hours[1])}}:{time:%M}{seconds}{half}"
