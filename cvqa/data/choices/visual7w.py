"""Visual7W's telling questions, which are listed image by image."""

from typing import Any
from unicodedata import normalize

from cvqa.core.hashing import digest
from cvqa.data.parsing.records import BadRow
from cvqa.data.readers.json_text import records_sheet
from cvqa.data.readers.sheet import Cells, Sheet


def visual7w_sheet(sheet: Sheet) -> Sheet:
    """One row for each question, numbered through the whole file."""
    rows: list[Any] = []
    for number, image in sheet.rows:
        if isinstance(image, dict) and isinstance(image.get("qa_pairs"), list):
            rows += [_row(image, pair) for pair in image["qa_pairs"]]
        else:
            rows.append(BadRow("not a record", f"entry {number} of images has no list of qa_pairs"))
    return records_sheet(sheet.path, list(enumerate(rows, 1)), "question")


def _row(image: Cells, pair: Any) -> Any:
    if not isinstance(pair, dict):
        return pair
    wrong, answer = pair.get("multiple_choices"), pair.get("answer")
    if not isinstance(wrong, list):
        return BadRow("no options", "has no list of multiple_choices")
    image_id = str(image.get("image_id", pair.get("image_id", ""))).removesuffix(".0")
    name = image.get("filename") or (image_id and f"v7w_{image_id}.jpg")
    # The file lists only the wrong options, and the answer's place among them must tell nothing.
    options = sorted(
        wrong if answer is None else [*wrong, answer],
        key=lambda option: digest(
            "visual7w", name, pair.get("question"), normalize("NFC", str(option))
        ),
    )
    return {**pair, "image": name, "split": image.get("split"), "options": options}
