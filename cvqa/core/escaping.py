"""Users' text as Markdown and spreadsheets must get it, to show it as it is."""

import re
import unicodedata

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.I)
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def markdown_text(text: str) -> str:
    """One line with no markup, HTML, mathematics or link."""
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def spreadsheet_text(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    marked = unicodedata.normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if marked and not _NUMBER.fullmatch(text) else text
