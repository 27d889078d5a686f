"""The report of a continual project."""

from pathlib import Path

from cvqa.report import drawing
from cvqa.report.comparison_tables import SWEEP_STEM
from cvqa.report.dvc_plot import ACCURACY_MATRIX
from cvqa.report.evidence import Evidence
from cvqa.report.params import ReportedParams
from cvqa.report.parts import Report
from cvqa.report.publishing import publish
from cvqa.report.sections import find_sections
from cvqa.report.verdicts import find_verdicts
from cvqa.report.warnings import find_warnings
from cvqa.storage import layout
from cvqa.storage.files import write_json

PLOT_TEMPLATE = layout.REPORTS / "accuracy_matrix.vl.json"
_SHORT_FORM = (
    *("methods", "tasks", "comparison", "comparison_variants"),
    *("long_tail", "abstention", "claims"),
)


def write_report(root: Path, params: ReportedParams) -> None:
    evidence = Evidence(root, params)
    tasks = f"{len(evidence.tasks)} task{'s' if evidence.tasks[1:] else ''}"
    with drawing.style():
        report = Report(
            f"{params.backbone.name} on {tasks}; {evidence.size}.",
            find_verdicts(evidence),
            find_warnings(root, evidence.metrics, params.backbone.name, params.router.buffer),
            find_sections(evidence),
        )
        publish(root, report, params.report.figure_formats, _is_short)
    write_json(root / PLOT_TEMPLATE, ACCURACY_MATRIX)


def _is_short(table: str) -> bool:
    return table in _SHORT_FORM or table.startswith(SWEEP_STEM)
