"""Write the results as a Markdown table."""

import json
from pathlib import Path

from cvqa.backbones.params import BackboneParams
from cvqa.files import write_text
from cvqa.project import layout
from cvqa.project.sections import read_section
from cvqa.report.markdown import results_markdown
from cvqa.report.warnings import find_warnings
from cvqa.routing.params import RouterParams


def main() -> None:
    metrics = json.loads(layout.METRICS.read_bytes())
    backbone, router = (
        read_section("backbone", BackboneParams),
        read_section("router", RouterParams),
    )
    warnings = find_warnings(Path(), metrics, backbone.name, router.buffer)
    write_text(layout.RESULTS, results_markdown(metrics, warnings))
