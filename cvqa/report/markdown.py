"""The short form of the report, for a terminal or a pull request."""

from collections.abc import Sequence

from cvqa.core.escaping import markdown_text
from cvqa.report.formats import markdown
from cvqa.report.parts import Verdict
from cvqa.report.table import Table


def results_markdown(
    verdicts: Sequence[Verdict], warnings: Sequence[str], tables: Sequence[Table]
) -> str:
    parts = ["# Results\n", "Ranges are 95% intervals, resampled by image.\n"]
    for verdict in verdicts:
        text = markdown_text(f"{verdict.answer}. {verdict.reasons}")
        parts.append(f"**{verdict.question}** {text}\n")
    if warnings:
        parts += ["## Warnings\n", "".join(f"- {markdown_text(text)}\n" for text in warnings)]
    return "\n".join([*parts, *map(markdown, tables)])
