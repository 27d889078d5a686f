"""A table as Markdown, CSV and LaTeX, each with its own escaping."""

import csv
import io
import re
from collections.abc import Callable

from cvqa.core.escaping import markdown_text, one_line, spreadsheet_text
from cvqa.report.table import Cell, Number, Table

_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    # After a row's closing \\, a bare [ or * would be read as its argument.
    | {mark: f"{{{mark}}}" for mark in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_CSV_PARTS = {"spread": "sd", "low": "low", "high": "high"}


def markdown(table: Table) -> str:
    cells = [
        [_text(cell, markdown_text, _markdown_number) for cell in row]
        for row in (table.columns, *table.rows)
    ]
    columns = []
    for numeric, texts in zip(table.numeric, zip(*cells, strict=True), strict=True):
        width = max(3, *map(len, texts))
        header, *body = (text.rjust(width) if numeric else text.ljust(width) for text in texts)
        columns.append([header, "-" * (width - 1) + (":" if numeric else "-"), *body])
    lines = "".join(f"| {' | '.join(line)} |\n" for line in zip(*columns, strict=True))
    return f"## {markdown_text(table.title)}\n\n{markdown_text(table.caption)}\n\n{lines}"


def comma_separated(table: Table) -> str:
    """A spread or an interval gets columns of its own, so that every number stays a number."""
    columns: list[list[object]] = []
    for place, name in enumerate(table.columns):
        cells = [row[place] for row in table.rows]
        columns.append([_inert(name), *(_csv_value(cell) for cell in cells)])
        for part, suffix in _CSV_PARTS.items():
            values = [getattr(cell, part) if isinstance(cell, Number) else None for cell in cells]
            if any(value is not None for value in values):
                columns.append([_inert(f"{name} {suffix}"), *map(_rounded, values)])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue()


def latex(table: Table) -> str:
    """Needs the booktabs package."""
    header, *body = (
        " & ".join(_text(cell, _latex_text, _latex_number) for cell in row) + r" \\"
        for row in (table.columns, *table.rows)
    )
    widths = (max(len(str(cell)) for cell in cells) for cells in zip(*table.rows, strict=True))
    alignment = "".join(
        "r" if numeric else "l" if width < 36 else r"p{0.25\linewidth}"
        for numeric, width in zip(table.numeric, widths, strict=True)
    )
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{_latex_text(f'{table.title}. {table.caption}')}}}",
        rf"\label{{tab:{table.name}}}",
        r"\smallskip",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


FORMATS: dict[str, Callable[[Table], str]] = {"md": markdown, "csv": comma_separated, "tex": latex}


def _text(cell: Cell, of_text: Callable[[str], str], of_number: Callable[[Number], str]) -> str:
    return "" if cell is None else of_text(cell) if isinstance(cell, str) else of_number(cell)


def _inert(text: str) -> str:
    return spreadsheet_text(one_line(text))


def _csv_value(cell: Cell) -> object:
    return _inert(cell) if isinstance(cell, str) else _rounded(cell.value) if cell else None


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)


def _markdown_number(number: Number) -> str:
    return f"**{number.figure}** {number.margin}".rstrip() if number.bold else str(number)


def _latex_text(text: str) -> str:
    return one_line(text).translate(_LATEX).replace("±", r"$\pm$")


def _latex_number(number: Number) -> str:
    figure = rf"\mathbf{{{number.figure}}}" if number.bold else number.figure
    text = re.sub(r",(?=\d)", "{,}", f"{figure} {number.margin}".rstrip())
    return "$" + text.replace(" [", r"\ [").replace("±", r"\pm") + "$"
