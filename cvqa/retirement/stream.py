"""The stream of a project with retired tasks, whose rows come from their archives."""

from pathlib import Path

import pyarrow as pa

from cvqa.data.params import StreamParams
from cvqa.data.stream import build_stream
from cvqa.files import copy, read_record, write_record
from cvqa.parquet import write_table
from cvqa.retirement.archive import Archive


def build_with_retired(params: StreamParams, folder: Path) -> None:
    archives = [Archive(task) for task in params.retired]
    if params.live_tasks:
        build_stream(params, folder)
        summary = read_record(folder / "summary.json")
    else:
        none = pa.array([], pa.string())
        write_table(folder / "images.parquet", pa.table({"image": none, "path": none}))
        summary = {"tasks": {}, **archives[-1].record["stream"], "left_out": {}, "warnings": []}
    for archive in archives:
        copy(archive.rows, folder / "tasks" / f"{archive.task}.parquet")
        summary["tasks"][archive.task] = archive.record["summary"]
        for caveat in ("generated", "vqa_v2", "shared_images"):
            summary[caveat] = max(summary[caveat], archive.record["stream"][caveat])
    summary["tasks"] = {task: summary["tasks"][task] for task in params.tasks}
    write_record(folder / "summary.json", summary)
