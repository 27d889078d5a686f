"""The documented way to read reports/studies.json."""

from cvqa.analysis.studies.results import STUDIES_FILE
from cvqa.analysis.studies.results import StudyResults as Results

__all__ = ["STUDIES_FILE", "Results"]
