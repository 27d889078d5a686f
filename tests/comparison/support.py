"""Files like those of the `baseline` stage, with answers that a test chooses."""

import shutil

import numpy as np
import pyarrow as pa

from cvqa.pipeline.params_file import update_params
from cvqa.pipeline.sections import read_yaml
from cvqa.routing.tables import Tables
from cvqa.storage import layout
from cvqa.storage.files import write_record
from cvqa.storage.parquet import matrix_column, read_notes, write_table

HELD_OUT = ("test", "val", "reserved")


def copy_project(smoke_project, folder):
    project = shutil.copytree(smoke_project, folder / "project")
    update_params(project / "params.yaml", {"report": {"figure_formats": ["svg"], "examples": 0}})
    return project


def guesses(project, skill, seed=0):
    """Right with chance `skill`, drawn anew at every step."""
    tasks, tables = read_notes(project / layout.PREDICTIONS)["tasks"], Tables(project)
    random, parts = np.random.default_rng(seed), []
    for place, task in enumerate(tasks):
        for split in HELD_OUT:
            ids = [tables[task].ids[row] for row in tables[task].rows(split)]
            steps = (random.random((len(ids), len(tasks))) < skill).astype(float)
            steps[:, : place if split == "test" else -1] = np.nan
            columns = {"task": [task] * len(ids), "id": ids, "split": [split] * len(ids)}
            columns |= {"probability": random.random(len(ids)), "score": steps[:, -1]}
            if ids:
                parts.append(pa.table(columns | {"step_scores": matrix_column(steps)}))
    return pa.concat_tables(parts)


def add_baseline(project, name, predictions, method=None, settings=None, **changed):
    """Rows are written backwards, since nothing may rely on their order."""
    params = read_yaml(project / "params.yaml")
    backwards = predictions.take(np.arange(len(predictions))[::-1].copy())
    write_table(
        project / layout.baseline_predictions(name), backwards, tasks=params["stream"]["tasks"]
    )
    run = {"method": method or name, "settings": settings or {}, "changed": changed}
    run |= {"memory": changed.get("memory", params["router"]["buffer"]), "replays": True}
    run |= {"head": "pretrained", "train": "adapters", "trained_parameters": 12345}
    write_record(project / layout.baseline_record(name), run | {"seconds": 6.5, "peak_bytes": None})
    block = {"methods": [*params["baselines"]["methods"], name]}
    if method:
        block["variants"] = params["baselines"]["variants"] | {name: {"method": method, **changed}}
    update_params(project / "params.yaml", {"baselines": block})
