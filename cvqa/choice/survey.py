"""What `cvqa check` says of multiple-choice questions."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cvqa.choice.data_params import ChoiceDataParams
from cvqa.choice.derived import main_answer
from cvqa.choice.selection import obstacles, select
from cvqa.choice.sets import load_sets
from cvqa.core.errors import CvqaError
from cvqa.data.choices.layouts import LAYOUTS, open_layout
from cvqa.data.choices.options import option_column
from cvqa.data.params import StreamParams
from cvqa.data.parsing.records import Log, count, quote
from cvqa.data.survey import Examine, survey
from cvqa.data.survey_text import aligned, column_lines, with_verdict
from cvqa.data.tasks.labels import task_id
from cvqa.data.tasks.splits import SPLITS


def survey_either(
    stream: StreamParams,
    wanted: list[str] | None,
    *,
    open_images: bool,
    examine: Examine | None = None,
) -> dict[str, Any]:
    """The survey as a stream, unless it is a multiple-choice set that only `cogr` can learn."""
    try:
        result = survey(stream, wanted, open_images=open_images, examine=examine)
    except CvqaError as refusal:
        if wanted is not None or not _has_options(stream):
            raise
        try:
            choice = survey_choices(
                stream, ChoiceDataParams(), open_images=open_images, examine=examine
            )
        except CvqaError:
            raise refusal from None
        if not _open_ended(choice):
            return choice
        stop = (
            f"It cannot be read as a stream: {refusal}\n"
            "To learn it with CoGR-MoE, add --preset cogr."
        )
        return choice | {"obstacles": [stop, *choice["obstacles"]], "valid": False, "ready": False}
    if result["has_options"]:
        try:
            choice = survey_choices(
                stream, ChoiceDataParams(), open_images=open_images, examine=examine
            )
        except CvqaError as refusal:
            result["warnings"].append(f"It cannot be read as multiple choice: {refusal}")
        else:
            learnable = stream.use_options and result["ready"]
            if wanted is None and not (learnable or _open_ended(choice)):
                return choice
            result["choice"] = choice
    return result


def _has_options(stream: StreamParams) -> bool:
    for source in stream.find_sources().sources:
        with suppress(CvqaError):
            _, sheet, columns = open_layout(source.path, stream.columns, stream.encoding)
            if not source.annotations and option_column(sheet, columns):
                return True
    return False


def _open_ended(choice: dict[str, Any]) -> bool:
    formats = [found["format"] for found in choice["sets"].values()]
    return all(name not in LAYOUTS or LAYOUTS[name].open_ended for name in formats)


def survey_choices(
    stream: StreamParams,
    params: ChoiceDataParams,
    *,
    open_images: bool,
    examine: Examine | None = None,
) -> dict[str, Any]:
    """Read the sets as the preset cogr would. The result is plain JSON."""
    log = Log()
    with TemporaryDirectory(prefix="cvqa-") as scratch:
        sets = load_sets(stream, params, log, Path(scratch), open_images=open_images)
    records = [record for found in sets for record in found.records]
    answers = Counter(main_answer(record.answers) for record in records)
    sizes = Counter(len(record.options) for record in records if record.options)
    _, shared = select(sets, stream, params, log)
    stops = obstacles(sets, stream, log)
    details = {}
    for found in sets:
        categories: dict[str | None, dict[str | None, int]] = defaultdict(
            lambda: dict.fromkeys(SPLITS, 0)
        )
        for record in sorted(found.records, key=lambda record: record.label or ""):
            categories[record.label][record.split] += 1
        details[found.name] = {**found.describe(), "categories": dict(categories)}
    return {
        "format": "+".join(dict.fromkeys(found.format for found in sets)),
        "files": {
            str(file.source.path): {field: str(column) for field, column in file.columns.items()}
            for found in sets
            for file in found.files
        },
        "has_options": bool(sizes),
        "questions": len(records),
        "images": len({record.image for record in records}),
        "images_opened": open_images,
        "tasks": dict(Counter(task_id(record.label or "") for record in records)),
        "options": {str(size): sizes[size] for size in sorted(sizes)},
        "sets": details,
        "shared_images": shared,
        "left_out": dict(log.left_out),
        "warnings": log.warnings,
        "bad_rows": [asdict(problem) for problem in log.sorted_problems()],
        **({"text": examine(records, True)} if examine else {}),
        "obstacles": stops,
        "valid": bool(records) and (stream.skip_bad_rows or not log.problems),
        "ready": not stops,
        "answers": dict(sorted(answers.items(), key=lambda item: (-item[1], item[0]))),
    }


def format_choice_survey(result: dict[str, Any]) -> str:
    opening = (
        f"{count(result['questions'], 'multiple-choice question')} on "
        f"{count(result['images'], 'image')} (format: {result['format']})"
    )
    sizes = [f"{rows:,} with {size}" for size, rows in result["options"].items()]
    if derived := result["questions"] - sum(result["options"].values()):
        sizes.append(f"{derived:,} with none, for which they are derived")
    rows = [
        [name, *(f"{counts[split]:,}" for split in SPLITS), quote(category, 40)]
        for name, found in result["sets"].items()
        for category, counts in found["categories"].items()
    ]
    blocks = [
        [opening, *column_lines(result["files"])],
        [f"Options: {', '.join(sizes)}", "", aligned([["set", *SPLITS, "category"], *rows])]
        if rows
        else [],
    ]
    return with_verdict(result, blocks, "Ready to learn with --preset cogr.")
