"""IconQA's problems with text choices, joined with their splits and skills."""

from pathlib import Path
from typing import Any

from cvqa.core.errors import CvqaError
from cvqa.data.choices.params import ICONQA_SKILLS, ICONQA_SPLITS
from cvqa.data.readers.json_text import parse_json, records_sheet
from cvqa.data.readers.sheet import Sheet
from cvqa.data.readers.text import read_text

_TEXT_CHOICES = "choose_txt"


def iconqa_sheet(sheet: Sheet) -> Sheet:
    skills = _lists(sheet.path.with_name(ICONQA_SKILLS))
    splits = {
        str(problem): ending
        for name, problems in _lists(sheet.path.with_name(ICONQA_SPLITS)).items()
        if (ending := name.rpartition("_")[2]) in ("train", "val", "test")
        for problem in problems
    }
    rows: list[tuple[int, Any]] = []
    others = 0
    for number, row in sheet.rows:
        if not isinstance(row, dict):
            rows.append((number, row))
        elif row.get("ques_type") in ("choose_img", "fill_in_blank"):
            others += 1
        else:
            problem = str(row.get("id"))
            split = str(row.get("split") or "").strip() or splits.get(problem)
            image = f"{_TEXT_CHOICES}/{problem}/image.png"
            image = f"iconqa/{split}/{image}" if split else image
            skill = next(iter(skills.get(problem, [])), None)
            rows.append((number, {**row, "split": split, "image": image, "skill": skill}))
    if not rows:
        raise CvqaError(f"{sheet.path} has no {_TEXT_CHOICES} problem, the kind with text choices.")
    flat = records_sheet(sheet.path, rows)
    if others:
        flat.left_out["IconQA problem without text choices"] = others
    return flat


def _lists(path: Path) -> dict[str, list[Any]]:
    if not path.is_file():
        return {}
    document = parse_json(path, read_text(path))
    if not (isinstance(document, dict) and all(isinstance(v, list) for v in document.values())):
        raise CvqaError(f"{path} is not as IconQA publishes it: an object whose values are lists.")
    return document
