"""What must be known of multiple-choice files before any is read."""

from pathlib import Path
from typing import Literal

AnswerForm = Literal["auto", "text", "letter", "index0", "index1"]

ICONQA_SPLITS, ICONQA_SKILLS = "pid_splits.json", "pid2skills.json"


def companions(path: Path) -> list[Path]:
    """The files that are read along with `path`, should it be IconQA's list of problems."""
    beside = [path.with_name(name) for name in (ICONQA_SPLITS, ICONQA_SKILLS)]
    return [file for file in beside if file.is_file()]
