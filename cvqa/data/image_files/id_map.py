"""A file that gives each image one value: a domain, or a COCO category id."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cvqa.core.errors import CvqaError
from cvqa.core.progress import print_warning
from cvqa.data.image_files.names import image_key
from cvqa.data.parsing.cells import RowReader
from cvqa.data.parsing.columns import USUAL_NAMES, Column, plain
from cvqa.data.parsing.records import BadRow, quote
from cvqa.data.parsing.sources import inner_suffix
from cvqa.data.readers.any_file import open_sheet
from cvqa.data.readers.json_text import parse_json
from cvqa.data.readers.text import read_text

_NAMES = {
    "image": USUAL_NAMES["image"].split(),
    "value": ["domain", "task", "category_id", "category", "group", "label"],
}


def read_image_map(
    path: Path, encoding: str | None = None, warn: Callable[[str], None] = print_warning
) -> dict[str, str]:
    """Values by `image_key`, from a JSON object, a COCO instances file or a two-column table."""
    values: dict[str, str] = {}
    for image, value in _entries(path, encoding, warn):
        if values.setdefault(image_key(image), value) != value:
            raise CvqaError(
                f"{path} gives {quote(image)} two values: "
                f"{quote(values[image_key(image)])} and {quote(value)}."
            )
    if not values:
        raise CvqaError(f"{path} lists no images.")
    return values


def read_categories(
    path: Path, encoding: str | None = None, warn: Callable[[str], None] = print_warning
) -> dict[str, int]:
    values = read_image_map(path, encoding, warn)
    for image, value in values.items():
        if not re.fullmatch(r"[0-9]{1,2}", value):
            raise CvqaError(
                f"{path} gives image {quote(image)} the value {quote(value)}, not a COCO category "
                "id. To use its values as tasks, set stream.task_from=image_map."
            )
    return {image: int(value) for image, value in values.items()}


def _entries(
    path: Path, encoding: str | None, warn: Callable[[str], None]
) -> Iterator[tuple[str, str]]:
    document = None
    if inner_suffix(path) == ".json":
        document = parse_json(path, read_text(path, encoding, warn))
    rows: Any
    if isinstance(document, dict):
        pairs = _largest_objects(path, document) if "annotations" in document else document
        rows = enumerate(({"image": key, "value": value} for key, value in pairs.items()), 1)
        reader, unit = RowReader({field: Column([field]) for field in _NAMES}, False), "entry"
    else:
        sheet = open_sheet(path, lambda header: len(_columns(header)), encoding)
        for sentence in sheet.warnings:
            warn(sentence)
        reader, rows, unit = (
            RowReader(_columns(sheet.header), sheet.untyped),
            sheet.rows,
            sheet.unit,
        )
        if len(reader.columns) < len(_NAMES):
            raise CvqaError(f"{path} needs the columns image and domain (or category_id).")
    for number, row in rows:
        try:
            if isinstance(row, BadRow):
                raise row
            yield reader.required(row, "image"), reader.required(row, "value")
        except BadRow as error:
            raise CvqaError(f"{path}, {unit} {number}: {error}.") from None


def _columns(header: list[str]) -> dict[str, Column]:
    keys = {plain(key): key for key in header}
    return {
        field: Column(found[:1])
        for field, names in _NAMES.items()
        if (found := [keys[plain(name)] for name in names if plain(name) in keys])
    }


def _largest_objects(path: Path, instances: dict[str, Any]) -> dict[int, int]:
    try:
        objects = sorted(
            (o["area"], o["category_id"], o["image_id"]) for o in instances["annotations"]
        )
        return {image: category for _, category, image in objects}
    except (KeyError, TypeError):
        raise CvqaError(
            f"{path} is not a COCO instances file: "
            "each annotation needs image_id, category_id and area."
        ) from None
