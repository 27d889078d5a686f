"""Write the multiple-choice questions of every set, where their images are, and a summary."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from cvqa.choice.data_params import ChoiceDataParams, all_readings
from cvqa.choice.derived import Distractors
from cvqa.choice.selection import obstacles, select
from cvqa.choice.sets import QuestionSet, load_sets
from cvqa.core.errors import CvqaError
from cvqa.core.progress import print_warning
from cvqa.data.choices.layouts import LAYOUTS
from cvqa.data.notices import for_summary
from cvqa.data.params import StreamParams
from cvqa.data.parsing.records import Log
from cvqa.data.writing import drafting, write_images
from cvqa.storage.files import write_record
from cvqa.storage.parquet import write_table

QUESTION_SCHEMA = pa.schema(
    [
        pa.field("id", pa.string(), nullable=False),  # <set>/<the set's own id>
        pa.field("set", pa.string(), nullable=False),
        pa.field("category", pa.string(), nullable=False),
        pa.field("group", pa.string()),
        pa.field("image", pa.string(), nullable=False),  # SHA-256 of the image file
        pa.field("question", pa.string(), nullable=False),
        pa.field("options", pa.list_(pa.string()), nullable=False),
        pa.field("answer", pa.int32(), nullable=False),
        pa.field("derived", pa.bool_(), nullable=False),
        pa.field("split", pa.string(), nullable=False),
    ]
)


def build_questions(stream: StreamParams, params: ChoiceDataParams, folder: Path) -> None:
    """Write the questions into `folder`, or raise and leave it as it was."""
    readings = all_readings(stream, params)
    sources = [source for reading in readings for source in reading.find_sources().sources]
    with drafting(folder, "questions.parquet", sources) as draft:
        log = Log()
        sets = load_sets(stream, params, log, draft / "scratch")
        distractors, shared = select(sets, stream, params, log)
        if reasons := obstacles(sets, stream, log):
            raise CvqaError("\n".join(reasons))
        for warning in log.warnings:
            print_warning(warning)
        summary = {
            "sets": {found.name: found.describe() for found in sets},
            "shared_images": shared if stream.allow_shared_images else 0,
            "left_out": log.left_out_counts(),
            **for_summary(log.warnings),
        }
        rows = [row for found in sets for row in _rows(found, distractors[found.name], params)]
        write_table(draft / "questions.parquet", pa.Table.from_pylist(rows, QUESTION_SCHEMA))
        write_images((record for found in sets for record in found.records), draft)
        write_record(draft / "summary.json", summary)


def _rows(
    found: QuestionSet, distractors: Distractors, params: ChoiceDataParams
) -> list[dict[str, Any]]:
    groups = LAYOUTS.get(found.format, LAYOUTS["table"]).groups
    rows = []
    for record in sorted(found.records, key=lambda record: (record.image, record.id)):
        if derived := not record.options:
            distractors.give_options(record, params.options, params.seed)
        options = record.options or []
        rows.append(
            {
                "id": f"{found.name}/{record.id}",
                "set": found.name,
                "category": record.label,
                "group": groups.get(record.label or ""),
                "image": record.image,
                "question": record.question,
                "options": options,
                "answer": options.index(record.answers[0]),
                "derived": derived,
                "split": record.split,
            }
        )
    return rows
