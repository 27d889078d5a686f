"""Users' text as terminals, pages, Markdown and spreadsheets must get it, to show it as it is."""

import re
import unicodedata

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.I)
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
# Commands to a terminal, overrides of the direction of text, and what UTF-8 or XML cannot hold.
# Not all that `isprintable` refuses: Persian and emoji need their joiners.
_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """With control characters written out, as in `\\x1b`. Tabs and line ends stay."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def markdown_text(text: str) -> str:
    """One line with no markup, HTML, mathematics or link."""
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def spreadsheet_text(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    marked = unicodedata.normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if marked and not _NUMBER.fullmatch(text) else text


def from_spreadsheet(cell: str) -> str:
    """The text that `spreadsheet_text` made this cell of."""
    return cell[1:] if spreadsheet_text(cell[1:]) == cell else cell
