"""The survey of multiple-choice questions, as text for a terminal."""

from typing import Any

from cvqa.data.parsing.records import count, quote
from cvqa.data.survey_text import aligned, column_lines, with_verdict
from cvqa.data.tasks.splits import SPLITS


def format_choice_survey(result: dict[str, Any]) -> str:
    opening = (
        f"{count(result['questions'], 'multiple-choice question')} on "
        f"{count(result['images'], 'image')} (format: {result['format']})"
    )
    sizes = [f"{rows:,} with {size}" for size, rows in result["options"].items()]
    if derived := result["questions"] - sum(result["options"].values()):
        sizes.append(f"{derived:,} with none, for which they are derived")
    rows = [
        [name, *(f"{counts[split]:,}" for split in SPLITS), quote(category, 40)]
        for name, found in result["sets"].items()
        for category, counts in found["categories"].items()
    ]
    blocks = [
        [opening, *column_lines(result["files"])],
        [f"Options: {', '.join(sizes)}", "", aligned([["set", *SPLITS, "category"], *rows])]
        if rows
        else [],
    ]
    return with_verdict(result, blocks, "Ready to learn with --preset cogr.")
