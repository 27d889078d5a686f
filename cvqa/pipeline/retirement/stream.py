"""The stream of a project with retired tasks, whose rows come from their archives."""

from pathlib import Path

import pyarrow as pa

from cvqa.core.errors import CvqaError
from cvqa.data.notices import for_summary, notice
from cvqa.data.params import StreamParams
from cvqa.data.rows import read_rule
from cvqa.data.stream import build_stream
from cvqa.metrics.own_rules import class_of
from cvqa.metrics.params import task_choice
from cvqa.pipeline.retirement.checks import check_files, check_gone, count_shared_images
from cvqa.storage import layout
from cvqa.storage.archive import Archive
from cvqa.storage.files import copy, read_record, write_record
from cvqa.storage.parquet import write_table


def build_with_retired(params: StreamParams, folder: Path) -> None:
    archives = [Archive(task) for task in params.retired]
    for archive in archives:
        check_files(archive)
    check_gone(params, archives)
    warnings: list[str] = []
    if params.live_tasks:
        build_stream(params, folder)
        summary = read_record(folder / "summary.json")
        files = [layout.task_file(task, folder) for task in params.live_tasks]
        if archives and (shared := count_shared_images(archives, files)):
            if not params.allow_shared_images:
                raise CvqaError(
                    f"{shared:,} images are in another split than they were in a retired task, "
                    "which makes scores look better than they are. Move or drop them, or set "
                    "stream.allow_shared_images=true."
                )
            summary["shared_images"] += shared
            warnings.append(notice("{n} images were in another split in a retired task.", n=shared))
    else:
        none = pa.array([], pa.string())
        write_table(folder / "images.parquet", pa.table({"image": none, "path": none}))
        summary = {"tasks": {}, **archives[-1].record["stream"], "left_out": {}}
    for archive in archives:
        copy(archive.rows, layout.task_file(archive.task, folder))
        rule = read_rule(archive.rows).name
        summary["tasks"][archive.task] = archive.record["summary"] | {"scoring": rule}
        if task_choice(params.scoring, archive.task) not in ("auto", class_of(rule) or rule):
            warnings.append(
                notice(
                    "{tasks} is retired, so it keeps the scoring rule that it had.",
                    tasks=[archive.task],
                )
            )
        for caveat in ("generated", "vqa_v2", "shared_images"):
            summary[caveat] = max(summary[caveat], archive.record["stream"][caveat])
    summary["tasks"] = {task: summary["tasks"][task] for task in params.tasks}
    for key, texts in for_summary(warnings).items():
        summary[key] = [*summary.get(key, []), *texts]
    write_record(folder / "summary.json", summary)
