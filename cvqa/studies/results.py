"""The documented way to read reports/studies.json."""

from cvqa.analysis.studies.results import STUDIES_FILE, Results

__all__ = ["STUDIES_FILE", "Results"]
