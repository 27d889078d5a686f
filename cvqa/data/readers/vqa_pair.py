"""VQA's two-file layout, which VQA-CP, TDIUC, OK-VQA and converted VizWiz share."""

import re
from pathlib import Path
from typing import Any

from cvqa.core.errors import CvqaError
from cvqa.data.parsing.records import BadRow, Log, quote
from cvqa.data.readers.json_text import parse_json, records_sheet
from cvqa.data.readers.sheet import Cells, Sheet
from cvqa.data.readers.text import read_text


def pair_sheet(questions: Path, annotations: Path, encoding: str | None, log: Log) -> Sheet:
    """Join the files on `question_id`. Rows are numbered as in the questions file."""
    notes: dict[str, Cells] = {}
    places: dict[str, int] = {}
    for number, note in enumerate(_load(annotations, "annotations", encoding, log)[1], 1):
        key = _key(note)
        if key is None or key in notes:
            cause = "has no question_id" if key is None else f"repeats question_id {quote(key)}"
            log.reject(annotations, number, "record", BadRow("bad annotation", cause))
        else:
            notes[key], places[key] = note, number
    subtype, asked = _load(questions, "questions", encoding, log)
    rows = [
        (number, _join(question, notes, subtype, annotations))
        for number, question in enumerate(asked, 1)
    ]
    unasked = places.keys() - {_key(question) for question in asked}
    if len(unasked) == len(places):
        raise CvqaError(f"{questions} and {annotations} have no question_id in common.")
    for key in unasked:
        cause = f"question_id {quote(key)} is not in {questions.name}"
        log.reject(annotations, places[key], "record", BadRow("annotation without question", cause))
    sheet = records_sheet(questions, rows)
    if not sheet.header:
        raise CvqaError(f"No question can be used. {questions}, record 1: {rows[0][1]}.")
    return sheet


def _load(path: Path, key: str, encoding: str | None, log: Log) -> tuple[Any, list[Any]]:
    document = parse_json(path, read_text(path, encoding, log.warn))
    if isinstance(document, list):
        return None, document
    if isinstance(document, dict) and isinstance(document.get(key), list):
        return document.get("data_subtype"), document[key]
    raise CvqaError(
        f"{path} has no list of {key}. If it is not in VQA's two-file layout, "
        "set stream.format=table."
    )


def _key(record: Any, field: str = "question_id") -> str | None:
    """An id as text, whether it was written 12, "12" or 12.0."""
    key = record.get(field) if isinstance(record, dict) else None
    return None if key is None else str(key).removesuffix(".0")


def _join(question: Any, notes: dict[str, Cells], subtype: Any, annotations: Path) -> Any:
    key = _key(question)
    if key is None:
        return BadRow("no annotation", "has no question_id")
    if key not in notes:
        return BadRow("no annotation", f"question_id {quote(key)} is not in {annotations.name}")
    note = notes[key]
    image, annotated = _key(question, "image_id"), _key(note, "image_id")
    if image and annotated and image != annotated:
        cause = f"is about image {quote(image)}, but its annotation is about {quote(annotated)}"
        return BadRow("bad annotation", cause)
    note.update(question)
    folder = note.get("coco_split") or subtype
    if image and image.isdecimal() and re.fullmatch(r"(train|val|test)201[45]", str(folder)):
        note["image_id"] = f"COCO_{folder}_{image:0>12}.jpg"
    return note
