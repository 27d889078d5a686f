"""Scoring rules: what counts as the same answer."""

from typing import Literal

Scoring = Literal["auto"]
SCORING_HELP = "What counts as the same answer"
