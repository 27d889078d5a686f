"""Writing a report: the page, its figures and tables as files, and the short form."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from cvqa.report.formats import FORMATS
from cvqa.report.markdown import results_markdown
from cvqa.report.page import render_page
from cvqa.report.parts import Report
from cvqa.storage import layout
from cvqa.storage.files import atomic, write_text

PAGE = layout.REPORTS / "index.html"
FIGURES = layout.REPORTS / "figures"
TABLES = layout.REPORTS / "tables"


def publish(
    root: Path, report: Report, formats: Sequence[str], is_short: Callable[[str], bool]
) -> None:
    """Call it inside `drawing.style()`. `is_short` picks the short form's tables by name."""
    parts = [part for section in report.sections for part in section.parts]
    figures = {part.chart.name: part.chart.render(formats) for part in parts if part.chart}
    tables = [part.table for part in parts if part.table]
    _write_folder(
        root / FIGURES,
        {f"{name}.{kind}": files[kind] for name, files in figures.items() for kind in formats},
    )
    _write_folder(
        root / TABLES,
        {f"{t.name}.{kind}": write(t).encode() for t in tables for kind, write in FORMATS.items()},
    )
    short = [table for table in tables if is_short(table.name)]
    write_text(root / layout.RESULTS, results_markdown(report.verdicts, report.warnings, short))
    write_text(
        root / PAGE, render_page(report, {name: files["svg"] for name, files in figures.items()})
    )


def _write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    with atomic(folder) as scratch:
        scratch.mkdir()
        for name, content in files.items():
            (scratch / name).write_bytes(content)
