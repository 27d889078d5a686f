"""Time, memory and disk of the stages that work from tables, at the size of full VQA v2.

The tables are generated, or are those of a finished `--project`, which is left as it is. Each
`--top-logits` then cuts them as `tables.top_logits` would, and measures what that changes.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import expit

from cvqa.core.hashing import digest
from cvqa.data.rows import TASK_SCHEMA
from cvqa.experts.opinion import Opinion
from cvqa.experts.vocabulary import Vocabulary
from cvqa.metrics.rules import OFFICIAL
from cvqa.pipeline.presets import resolve
from cvqa.pipeline.sections import PARAMS_FILE, read_yaml
from cvqa.storage import layout
from cvqa.storage.files import FORMAT_VERSION, write_record
from cvqa.storage.parquet import matrix_column, read_notes, read_table, write_table

ROWS, HELD_OUT, TABLE_TRAIN_ROWS, QUESTIONS_PER_IMAGE = 660_000, 52_000, 5000, 5.35
SHARES = (6157, 691, 7868, 1210, 2884, 1440, 2421, 1197, 1593, 215)  # VQACL's test questions
ANSWERS, ALL_ANSWERS, PROPOSALS, ANNOTATORS = 3129, 20_000, 4, 10
WIDTHS = {"fused": 768, "question": 384, "pooled_image": 768}
WORDS = np.array([f"answer {number}" for number in range(ALL_ANSWERS)], object)
ZIPF = 1 / np.arange(1, ALL_ANSWERS + 1)
NOISE = 2.0  # Of the logits. BLIP's vary about as much, so these compress no better.
REPORTED = ["studies.run=all", "report.examples=0"]  # There are no images to show.

Array = NDArray[Any]


def generate(root: Path, scale: float, count: int, settings: list[str]) -> None:
    random, names = np.random.default_rng(0), [f"task{number}" for number in range(count)]
    (root / PARAMS_FILE).write_text(
        json.dumps(
            {"format": FORMAT_VERSION}
            | resolve(["default"], [f"stream.tasks={names}", *REPORTED, *settings])
        )
    )
    sizes = {}
    # Tasks mostly agree on which answers are common, so their vocabularies overlap in part.
    rankings = [np.argsort(-np.log(ZIPF) + random.normal(size=ALL_ANSWERS)) for _ in names]
    shares = np.resize(SHARES, count) / np.resize(SHARES, count).sum()
    for task, share, ranking in zip(names, scale * shares, rankings, strict=True):
        held_out = max(round(HELD_OUT * share), 4)
        splits = np.full(held_out + max(round((ROWS - HELD_OUT) * share), 1), "train", object)
        splits[:held_out] = np.resize(["test", "val", "test", "reserved"], held_out)
        listed = np.arange(len(splits)) < held_out + TABLE_TRAIN_ROWS * scale
        order = random.permutation(len(splits))
        splits, listed = splits[order], listed[order]
        # A question's first candidate is right. All of them are the backbone's proposals.
        ranks = random.choice(ALL_ANSWERS, (len(splits), PROPOSALS), p=ZIPF / ZIPF.sum())
        candidates = ranking[ranks]
        sizes[task] = {split: int(np.sum(splits == split)) for split in ("train", "val", "test")}
        ids = _write_task(root, task, splits, candidates, random)
        for expert, known in zip(names, rankings, strict=True):
            found = _cell(splits[listed], candidates[listed], known, expert == task, random)
            table = pa.table({"id": ids.filter(listed), **found})
            notes = Vocabulary(WORDS[known[:ANSWERS]].tolist(), OFFICIAL).to_record()
            write_table(root / layout.cell_file(expert, task), table, expert=expert, **notes)
    _write_summary(root, sizes)


def _write_summary(root: Path, sizes: dict[str, dict[str, int]]) -> None:
    usual = {"images": 0, "novel": 0, "scoring": "official"}
    tasks = {task: {"label": task, **own, **usual} for task, own in sizes.items()}
    flags = {"source": "scenes", "generated": True, "vqa_v2": False, "shared_images": 0}
    summary = {"tasks": tasks, **flags, "left_out": {}, "warnings": []}
    write_record(root / layout.STREAM / "summary.json", summary)


def _write_task(
    root: Path, task: str, splits: Array, candidates: Array, random: np.random.Generator
) -> pa.Array:
    rows = len(splits)
    ids = pa.array([f"{task}-{row}" for row in range(rows)])
    numbers = np.sort(random.integers(int(rows * len(SHARES) / QUESTIONS_PER_IMAGE), size=rows))
    images = [digest(split, int(number)) for split, number in zip(splits, numbers, strict=True)]
    votes = random.choice(PROPOSALS, (rows, ANNOTATORS), p=[0.8, 0.1, 0.05, 0.05])
    stream = {
        "id": ids,
        "image": images,
        "image_name": [f"{number}.jpg" for number in numbers],
        "question": [f"is it {a} or {b}?" for a, b in WORDS[candidates[:, :2]]],
        "answers": WORDS[np.take_along_axis(candidates, votes, axis=1)].tolist(),
        "split": splits,
        "question_type": [task] * rows,
        "options": pa.nulls(rows),
        "novel": np.zeros(rows, bool),
    }
    write_table(root / layout.task_file(task), pa.table(stream, schema=TASK_SCHEMA))

    def vectors(name: str) -> pa.Array:
        matrix = random.standard_normal((rows, WIDTHS[name]), np.float32)
        matrix += 0.1 * random.standard_normal(WIDTHS[name], np.float32)
        return matrix_column(matrix.astype(np.float16))

    proposals = [[{"text": text} for text in row] for row in WORDS[candidates].tolist()]
    features = {
        "id": ids,
        "flaw": pa.nulls(rows, pa.string()),
        "fused": vectors("fused"),
        "proposals": proposals,
    }
    features |= {"pooled_image": vectors("pooled_image"), "truncated": np.zeros(rows, bool)}
    write_table(root / layout.features_file(task), pa.table(features), revision="generated")
    embeddings = {"id": ids, "flaw": features["flaw"], "question": vectors("question")}
    write_table(root / layout.embeddings_file(task), pa.table(embeddings), revision="generated")
    return ids


def _cell(
    splits: Array, candidates: Array, known: Array, native: bool, random: np.random.Generator
) -> dict[str, Any]:
    """An expert favours one candidate over a noisy Zipf tail, and is right as often as sure."""
    lead = random.normal(1.2 if native else -0.8, 2, len(splits))
    right = random.random(len(splits)) < expit(lead)
    favoured, held_out = np.where(right, 0, 1), splits != "train"
    asked, rank_of = candidates[held_out], np.argsort(known)
    logits = NOISE * random.standard_normal((len(asked), ANSWERS + PROPOSALS), np.float32)
    logits += np.log(ZIPF[: logits.shape[1]], dtype=np.float32)
    # A candidate's column is in the vocabulary, or else the slot where it is first proposed.
    slots = ANSWERS + (asked[:, :, None] == asked[:, None]).argmax(axis=2)
    columns = np.where(rank_of[asked] < ANSWERS, rank_of[asked], slots)
    logits[:, ANSWERS:][columns != ANSWERS + np.arange(PROPOSALS)] = -np.inf
    rows, tail = np.arange(len(asked)), np.log(np.exp(logits).sum(axis=1))
    logits[rows, columns[rows, favoured[held_out]]] = tail + lead[held_out]
    opinion = Opinion.of_logits(logits, WORDS[asked].tolist())
    return {
        "split": splits,
        "expected_score": (right * expit(lead)).astype(np.float32),
        "top_score": right.astype(np.float32),
        "top_answer": WORDS[candidates[np.arange(len(splits)), favoured]],
        **_spread(opinion.to_table(ANSWERS), held_out),
    }


def _spread(said: pa.Table, held_out: Array) -> dict[str, Any]:
    """Its columns, with a null for each training row."""
    taken = said.take(pa.array(held_out.cumsum() - 1, mask=~held_out))
    return dict(zip(taken.column_names, taken.columns, strict=True))


def cut(whole: Path, root: Path, tasks: list[str], count: int) -> None:
    for path in (layout.cell_file(expert, task) for expert in tasks for task in tasks):
        cell, notes = read_table(whole / path), read_notes(whole / path)
        held_out, size = cell["logits"].is_valid().to_numpy(), len(notes["answers"])
        said = Opinion.from_table(cell.filter(held_out), size).to_table(size, count)
        kept = {name: cell[name] for name in cell.column_names} | _spread(said, held_out)
        write_table(root / path, pa.table(kept), **notes)


def error(whole: Path, root: Path) -> dict[str, float]:
    """What the predictions in `root` lost by the cut. Accuracy is in points."""
    before, after = (read_table(folder / layout.PREDICTIONS) for folder in (whole, root))
    old, new = (json.loads((folder / layout.METRICS).read_text()) for folder in (whole, root))
    moved = np.abs(after["confidence"].to_numpy() - before["confidence"].to_numpy())
    return {
        "test_rows": len(after),
        "answers_changed": int(np.sum(after["answer"].to_numpy() != before["answer"].to_numpy())),
        "accuracy_change": round(new["micro_accuracy"] - old["micro_accuracy"], 4),
        "largest_confidence_change": round(float(moved.max()), 5),
        "mean_confidence_change": round(float(moved.mean()), 6),
        "ece": new["ece"],
        "ece_uncut": old["ece"],
    }


def run(root: Path, *stages: list[str]) -> dict[str, float]:
    """The summed time of these stages, each in its own process, and their highest peak."""
    start, cpu, peak = time.perf_counter(), 0.0, 0
    for stage in stages:
        process = subprocess.Popen([sys.executable, "-m", "cvqa.stage", *stage], cwd=root)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"The stage {' '.join(stage)} failed.")
        cpu, peak = cpu + usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss)
    return {
        "wall_seconds": round(time.perf_counter() - start, 1),
        "cpu_seconds": round(cpu, 1),
        "peak_memory_gb": round(peak * (1 if sys.platform == "darwin" else 1024) / 1e9, 2),
    }


def megabytes(root: Path, *folders: Path) -> float:
    files = (path for folder in folders for path in (root / folder).rglob("*.parquet"))
    return round(sum(path.stat().st_size for path in files) / 1e6, 2)


def link(source: Path, root: Path, *folders: Path) -> None:
    (root / "data").mkdir(parents=True)
    shutil.copyfile(source / PARAMS_FILE, root / PARAMS_FILE)
    for folder in (layout.STREAM, layout.FEATURES, layout.EMBEDDINGS, *folders):
        (root / folder).symlink_to((source / folder).resolve())


def measure(arguments: argparse.Namespace, scratch: Path) -> dict[str, dict[str, float]]:
    def apart(*call: Any) -> None:
        # A child's peak memory starts from its parent's, so this process must stay small.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(*call).result()

    whole = scratch / "whole"
    if arguments.project:
        if read_yaml(arguments.project / PARAMS_FILE).get("tables", {}).get("top_logits"):
            sys.exit(f"The tables of {arguments.project} are cut already, so show no error.")
        link(arguments.project, whole, layout.TABLES)
    else:
        whole.mkdir()
        apart(generate, whole, arguments.scale, arguments.tasks, arguments.set)
    tasks = read_yaml(whole / PARAMS_FILE)["stream"]["tasks"]
    stages = {
        "router": run(whole, ["router"]),
        "calibrate": run(whole, ["calibrate"]),
        "evaluate": run(whole, ["evaluate"]),
    }
    figures = stages | {
        "total": {
            key: round((max if "peak" in key else sum)([s[key] for s in stages.values()]), 2)
            for key in stages["router"]
        },
        "disk": {
            "tables_mb": megabytes(whole, layout.TABLES),
            "features_mb": megabytes(whole, layout.FEATURES, layout.EMBEDDINGS),
        },
    }
    if not arguments.project:
        figures |= {stage: run(whole, [stage]) for stage in ("compare", "studies", "report")}
    for count in arguments.top_logits:
        link(whole, root := scratch / f"top{count}", layout.ROUTERS)
        apart(cut, whole, root, tasks, count)
        spent = run(root, ["calibrate"], ["evaluate"])
        size = {"tables_mb": megabytes(root, layout.TABLES)}
        figures[f"top {count}"] = size | spent | error(whole, root)
        shutil.rmtree(root)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of VQA v2's rows")
    parser.add_argument("--tasks", type=int, default=len(SHARES))
    parser.add_argument("--project", type=Path, help="use this project's tables instead")
    parser.add_argument("--top-logits", type=int, nargs="+", default=[], metavar="COUNT")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if min(arguments.scale, arguments.tasks, *arguments.top_logits) <= 0:
        parser.error("--scale, --tasks and --top-logits must be positive")
    if arguments.project and not (arguments.project / layout.TABLES).is_dir():
        parser.error(f"{arguments.project} has no tables: run its pipeline first")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CVQA_CACHE"] = str(Path(scratch, "store"))
        figures = measure(arguments, Path(scratch))
    if arguments.json:
        print(json.dumps(figures, indent=2))
        return
    for name, found in figures.items():
        print(f"{name:10}", "  ".join(f"{key} {value}" for key, value in found.items()))


if __name__ == "__main__":
    main()
