"""The results as Markdown."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

_MODES = {
    "hard": "Hard routing (top 1)",
    "oracle": "Oracle routing (told the task)",
    "untrained": "Untrained backbone",
    "common": "Each task's most common answer",
}


def results_markdown(metrics: Mapping[str, Any], warnings: Sequence[str]) -> str:
    methods = {"cvqa (top-k mixture)": metrics}
    methods |= {name: metrics[mode] for mode, name in _MODES.items() if mode in metrics}
    overall = {"Micro": "micro_accuracy", "Macro": "macro_accuracy", "Forgetting": "forgetting"}
    by_task = {
        "Questions": "questions",
        "cvqa": "accuracy",
        "Oracle": "oracle_accuracy",
        "Untrained": "untrained_accuracy",
        "Common": "common_accuracy",
        "Forgetting": "forgetting",
    }
    parts = [
        "# Results",
        "VQA accuracy on the test rows, in percent. ECE runs from 0 to 1.",
        _table("Method", methods, overall | {"ECE": "ece"}),
        _table("Task", metrics["tasks"], by_task | {"ECE": "ece"}),
        "\n".join(f"- {_escape(warning)}" for warning in warnings),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _table(title: str, rows: Mapping[str, Mapping[str, Any]], columns: Mapping[str, str]) -> str:
    cells = [[title, *columns]]
    for name, row in rows.items():
        cells.append([_escape(name), *(_number(key, row.get(key)) for key in columns.values())])
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = [[name.ljust(first), *map(str.rjust, rest, widths)] for name, *rest in cells]
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _number(key: str, value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else f"{value:.{3 if key == 'ece' else 1}f}"


def _escape(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(text.split()))
