"""The user's list of the only answers that a vocabulary may hold."""

import json
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.storage.files import reading


def read_answer_list(path: Path) -> list[str]:
    with reading(path):
        answers = json.loads(path.read_bytes())
    if not isinstance(answers, list | dict) or not all(isinstance(a, str) for a in answers):
        raise CvqaError(f'{path} must be a JSON list of answers, such as ["yes", "no", "2"].')
    return list(answers)
