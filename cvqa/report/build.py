"""Writing the report: the page, its figures and tables as files, and the short form."""

from collections.abc import Mapping
from pathlib import Path

from cvqa.files import atomic, write_json, write_text
from cvqa.project import layout
from cvqa.project.params import Params
from cvqa.report import drawing
from cvqa.report.comparison_tables import SWEEP_STEM
from cvqa.report.dvc_plot import ACCURACY_MATRIX
from cvqa.report.evidence import Evidence
from cvqa.report.formats import FORMATS
from cvqa.report.markdown import results_markdown
from cvqa.report.page import render_page
from cvqa.report.sections import find_sections
from cvqa.report.verdicts import find_verdicts
from cvqa.report.warnings import find_warnings

PAGE = layout.REPORTS / "index.html"
FIGURES = layout.REPORTS / "figures"
TABLES = layout.REPORTS / "tables"
PLOT_TEMPLATE = layout.REPORTS / "accuracy_matrix.vl.json"
_SHORT_FORM = (
    *("methods", "tasks", "comparison", "comparison_variants"),
    *("long_tail", "abstention", "claims"),
)


def write_report(root: Path, params: Params) -> None:
    evidence, formats = Evidence(root, params), params.report.figure_formats
    verdicts = find_verdicts(evidence)
    warnings = find_warnings(root, evidence.metrics, params.backbone.name, params.router.buffer)
    with drawing.style():
        sections = find_sections(evidence)
        parts = [part for section in sections for part in section.parts]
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
    short = [
        table for table in tables if table.name in _SHORT_FORM or table.name.startswith(SWEEP_STEM)
    ]
    write_text(root / layout.RESULTS, results_markdown(verdicts, warnings, short))
    write_json(root / PLOT_TEMPLATE, ACCURACY_MATRIX)
    images = {name: files["svg"] for name, files in figures.items()}
    write_text(root / PAGE, render_page(evidence, verdicts, warnings, sections, images))


def _write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    with atomic(folder) as scratch:
        scratch.mkdir()
        for name, content in files.items():
            (scratch / name).write_bytes(content)
