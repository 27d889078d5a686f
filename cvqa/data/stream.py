"""Write the stream: one byte-stable Parquet file per task, where the images are, and a summary."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa

from cvqa.data.dataset import Dataset, load_dataset, obstacles
from cvqa.data.params import StreamParams
from cvqa.data.records import Record
from cvqa.data.rows import TASK_SCHEMA
from cvqa.data.splits import split_sizes
from cvqa.errors import CvqaError
from cvqa.files import remove, write_record
from cvqa.hashing import digest
from cvqa.parquet import write_table

# In the order they are put in place: a folder that has its summary is complete.
_OUTPUTS = ("images", "tasks", "images.parquet", "summary.json")


def build_stream(params: StreamParams, folder: Path) -> None:
    """Write the stream of `params.tasks` into `folder`, or raise and leave it as it was."""
    for source in params.find_sources().sources:
        for path in (source.path, source.image_root):
            if path.resolve().is_relative_to(folder.resolve()):
                raise CvqaError(f"{path} is in {folder}, which cvqa overwrites. Move it elsewhere.")
    draft = folder / ".draft"
    remove(draft)
    try:
        dataset = load_dataset(params, params.tasks, draft / "scratch")
        if reasons := obstacles(dataset, params):
            raise CvqaError("\n".join(reasons))
        for name, task in dataset.tasks.items():
            write_table(draft / "tasks" / f"{name}.parquet", _task_table(task.records))
        write_table(draft / "images.parquet", _image_table(dataset, draft, folder))
        write_record(draft / "summary.json", _summary(dataset, generated=not params.data))
        _publish(draft, folder)
    finally:
        remove(draft)


def _publish(draft: Path, folder: Path) -> None:
    outputs = [folder / name for name in _OUTPUTS]
    for output in reversed(outputs):
        remove(output)
    for output in outputs:
        if (draft / output.name).exists():
            os.replace(draft / output.name, output)


def _task_table(records: list[Record]) -> pa.Table:
    _derive_ids(records)
    records = sorted(records, key=lambda record: (record.image, record.id))
    columns = {name: [getattr(record, name) for record in records] for name in TASK_SCHEMA.names}
    return pa.table(columns, schema=TASK_SCHEMA)


def _derive_ids(records: list[Record]) -> None:
    """Name a row after its image and question, so that mending its answer keeps its id."""
    uses: Counter[str] = Counter()
    nameless = [record for record in records if record.id is None]
    nameless.sort(
        key=lambda r: (r.split, r.answers, r.options or [], r.question_type or "", r.image_name)
    )
    for record in nameless:
        name = digest(record.image, record.question)[:16]
        uses[name] += 1
        record.id = name if uses[name] == 1 else f"{name}-{uses[name]}"


def _image_table(dataset: Dataset, draft: Path, folder: Path) -> pa.Table:
    """Images that exist only as scratch files move into the stream's own folder."""
    files = {(r.image, r.path) for task in dataset.tasks.values() for r in task.records if r.path}
    paths = dict(sorted(files, key=lambda file: (file[0], str(file[1])), reverse=True))
    for image, path in paths.items():
        if path.is_relative_to(draft):
            name = Path("images", image + path.suffix)
            (draft / "images").mkdir(exist_ok=True)
            os.replace(path, draft / name)
            paths[image] = folder / name
    images = sorted(paths)
    return pa.table({"image": images, "path": [paths[image].as_posix() for image in images]})


def _summary(dataset: Dataset, *, generated: bool) -> dict[str, Any]:
    log = dataset.log
    return {
        "tasks": {
            name: {
                "label": task.label,
                **split_sizes(task),
                "images": len({record.image for record in task.records}),
                "novel": sum(record.novel for record in task.records),
            }
            for name, task in dataset.tasks.items()
        },
        "source": "scenes" if generated else "+".join(dataset.formats),
        "generated": generated,
        "vqa_v2": dataset.vqa_v2,
        "shared_images": dataset.shared_images,
        "left_out": dict(sorted((log.left_out + Counter(p.kind for p in log.problems)).items())),
        "warnings": log.warnings,
    }
