"""Write the stream: one byte-stable Parquet file per task, where the images are, and a summary."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa

from cvqa.data.dataset import Dataset, load_dataset, require_usable
from cvqa.data.params import StreamParams
from cvqa.data.records import Record
from cvqa.data.rows import TASK_SCHEMA
from cvqa.data.splits import split_sizes
from cvqa.files import atomic, remove, write_record
from cvqa.hashing import digest
from cvqa.parquet import write_table


def build_stream(params: StreamParams, folder: Path) -> None:
    """Replace `folder` with the stream of `params.tasks`, or raise and leave it as it was."""
    with atomic(folder) as draft:
        scratch = draft / "scratch"
        source = params if params.data else with_scenes(params, scratch)
        dataset = load_dataset(source, params.tasks, scratch=scratch)
        require_usable(dataset, params)
        for name, task in dataset.tasks.items():
            write_table(draft / "tasks" / f"{name}.parquet", _task_table(task.records))
        write_table(draft / "images.parquet", _image_table(dataset, draft, folder))
        write_record(draft / "summary.json", _summary(dataset, generated=not params.data))
        remove(scratch)


def with_scenes(params: StreamParams, folder: Path) -> StreamParams:
    """Generate the scenes in `folder`, and return parameters that read them."""
    from cvqa.data.scenes import write_scenes

    questions = write_scenes(params.scenes, folder)
    return params.model_copy(update={"data": str(questions), "images": None})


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
