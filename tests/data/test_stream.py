import base64
import hashlib
import json
import random
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cvqa.core.errors import CvqaError
from cvqa.core.hashing import file_digest
from cvqa.data.params import StreamParams, source_paths
from cvqa.data.rows import TASK_SCHEMA, read_image_paths
from cvqa.data.stream import build_stream
from cvqa.data.tasks.splits import split_sizes
from cvqa.storage.files import read_record
from cvqa.storage.parquet import read_table
from tests.data.samples import build, csv_text, params, png, read, table, write, write_table


def rows_of(folder, task="color"):
    return read_table(folder / "tasks" / f"{task}.parquet").to_pylist()


def splits_of(folder, task="color"):
    return {row["image_name"]: row["split"] for row in rows_of(folder, task)}


def with_splits(rows, names):
    return [row | {"split": names[int(row["image"][:-4]) % len(names)]} for row in rows]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "stream"


def test_what_a_stream_holds(tmp_path, out):
    rows = table(["color", "Count", "other"])
    assert set(build(write_table(tmp_path, rows), out)) == {"color", "count"}
    assert read_table(out / "tasks/color.parquet").schema.equals(TASK_SCHEMA)
    paths = read_image_paths(out)
    for row in rows_of(out):
        assert paths[row["image"]] == tmp_path / "images" / row["image_name"]
        assert file_digest(paths[row["image"]]) == row["image"]
    assert splits_of(out, "color") == splits_of(out, "count")
    summary = read_record(out / "summary.json")
    assert summary["tasks"]["count"] == dict(
        label="Count", **Counter(splits_of(out).values()), images=30, novel=0, scoring="plain"
    )
    assert summary["left_out"] == {"task not in stream.tasks": 30}
    assert (summary["source"], summary["generated"], summary["vqa_v2"]) == ("table", False, False)


def test_a_task_file_depends_on_its_own_rows_alone(tmp_path, out):
    rows = table() + [row | {"answer": "again"} for row in table(images=5)]
    first = build(write_table(tmp_path / "a", rows), out)
    others = [row | {"answer": "edited"} if row["task"] == "count" else row for row in rows]
    others += table(["new"])
    random.Random(0).shuffle(others)
    second = build(write_table(tmp_path / "test", others), out, ["new", "count", "color"])
    assert second["color"] == first["color"]
    assert second["count"] != first["count"]
    assert build(tmp_path / "test", out, ["color"]) == {"color": first["color"]}
    assert len({row["id"] for row in rows_of(out)}) == 35


def test_mending_an_answer_keeps_ids_and_splits(tmp_path, out):
    build(write_table(tmp_path, table()), out)
    before = rows_of(out)
    build(write_table(tmp_path, [row | {"answer": "x"} for row in table()]), out)
    assert rows_of(out) == [row | {"answers": ["x"]} for row in before]


def test_copies_of_an_image_cannot_straddle_splits(tmp_path, out):
    copies = [row | {"image": f"copy {row['image']}"} for row in table()]
    path = write_table(tmp_path, table() + copies)
    for number in range(30):
        write(tmp_path / "images" / f"copy {number}.png", png(number))
    build(path, out)
    splits = splits_of(out)
    assert all(splits[f"copy {n}.png"] == splits[f"{n}.png"] for n in range(30))


def test_the_shares_of_the_splits(tmp_path):
    path = write(tmp_path / "a.csv", csv_text(table(["t"], images=4000)))
    for values, expected in [
        ({}, [0.6, 0.15, 0.25]),
        ({"val_share": 0.1, "test_share": 0.1}, [0.8, 0.1, 0.1]),
    ]:
        shares = [size / 4000 for size in split_sizes(read(path, **values).tasks["t"]).values()]
        assert shares == pytest.approx(expected, abs=0.02)


def test_given_splits_are_kept_unless_resplit(tmp_path, out):
    unsplit = build(write_table(tmp_path, table()), out)
    path = write_table(tmp_path, with_splits(table(), ["Training", "validation", "TEST"]))
    build(path, out)
    assert splits_of(out) == {f"{n}.png": ["train", "val", "test"][n % 3] for n in range(30)}
    assert build(path, out, resplit=True) == unsplit
    assert build(write_table(tmp_path, with_splits(table(), ["train"])), out) == unsplit


@pytest.mark.parametrize("held_out", ["test", "val"])
def test_with_two_splits_validation_comes_out_of_training(tmp_path, out, held_out):
    build(write_table(tmp_path, with_splits(table(), [held_out, "train", "train"])), out)
    splits = splits_of(out)
    assert {splits[f"{n}.png"] for n in range(30) if n % 3 == 0} == {"test"}
    assert {splits[f"{n}.png"] for n in range(30) if n % 3} == {"train", "val"}


def test_splits_that_share_an_image_are_refused_even_across_tasks(tmp_path, out):
    rows = with_splits(table(), ["train", "val", "test"])
    rows[30]["split"] = "test"
    path = write_table(tmp_path, rows)
    with pytest.raises(CvqaError, match=r"share 1 image.*train \('0.png'.*row 2\).*row 32\)"):
        build(path, out)
    build(path, out, allow_shared_images=True)
    assert "share 1 image" in read_record(out / "summary.json")["warnings"][0]


@pytest.mark.parametrize("names", [["train"], ["train", "val"], ["train", "test"]])
def test_a_task_that_lacks_a_split_of_its_table_is_too_small(tmp_path, out, names):
    rows = with_splits(table(["color"]), ["train", "val", "test"])
    rows += [row | {"task": "count"} for row in rows if row["split"] in names]
    with pytest.raises(CvqaError, match=r"^Task count is too small to split[^\n]*$"):
        build(write_table(tmp_path, rows), out)


def test_an_absent_task_is_refused_and_the_old_stream_kept(tmp_path, out):
    path = write_table(tmp_path, table())
    before = build(path, out)
    with pytest.raises(CvqaError, match=r"lists colour, but .* Its tasks are: color, count\."):
        build(path, out, ["colour"])
    assert {file.stem: file.read_bytes() for file in out.glob("tasks/*")} == before
    assert sorted(file.name for file in out.iterdir()) == [
        "images.parquet",
        "summary.json",
        "tasks",
    ]


def test_given_ids_are_kept_and_must_not_repeat(tmp_path, out):
    rows = [row | {"id": f"{number % 30:03}"} for number, row in enumerate(table())]
    build(write_table(tmp_path, rows), out)
    assert {row["id"] for row in rows_of(out)} == {f"{number:03}" for number in range(30)}
    rows[5]["id"] = "007"
    with pytest.raises(CvqaError, match=r"row 7: its id '007' is used 2 times.*\n.*row 9"):
        build(write_table(tmp_path, rows), out)


def test_images_held_in_the_data_give_the_same_stream_as_files(tmp_path, out):
    expected = build(write_table(tmp_path / "files", table()), out)
    held = [
        row
        | {"image": {"bytes": png(int(row["image"][:-4])), "path": row["image"]}}
        | {"task": ["color", "count"].index(row["task"])}
        for row in table()
    ]
    notes = {"info": {"features": {"task": {"names": ["color", "count"], "_type": "ClassLabel"}}}}
    shard = pa.Table.from_pylist(held, metadata={"huggingface": json.dumps(notes)})
    (tmp_path / "hub/data").mkdir(parents=True)
    pq.write_table(shard, tmp_path / "hub/data/train-00000-of-00001.parquet")
    write(tmp_path / "hub/dataset_infos.json", {})
    assert build(tmp_path / "hub", out) == expected
    paths = read_image_paths(out)
    assert all(path.parent == out / "images" for path in paths.values())
    assert all(file_digest(path) == image for image, path in paths.items())

    coded = [row | {"image": base64.b64encode(row["image"]["bytes"]).decode()} for row in held]
    build(write(tmp_path / "coded.tsv", csv_text(coded, delimiter="\t")), out, ["0"])
    assert read_image_paths(out) == paths
    assert hashlib.sha256(png(0)).hexdigest() in paths


def test_the_hubs_image_folders_may_repeat_names(tmp_path, out):
    for number, split in enumerate(["train", "validation", "test"]):
        write(tmp_path / "hub" / split / "0.png", png(number))
        rows = [{"file_name": "0.png", "question": split, "answer": "x", "task": "color"}]
        write(tmp_path / "hub" / split / "metadata.csv", csv_text(rows))
    assert read(tmp_path / "hub").shared_images == 0
    build(tmp_path / "hub", out, ["color"])
    folders = {row["split"]: read_image_paths(out)[row["image"]].parent for row in rows_of(out)}
    assert folders["val"] == tmp_path / "hub/validation"
    assert len(set(folders.values())) == 3


def test_generated_scenes_are_the_same_anywhere(tmp_path):
    scenes = StreamParams(scenes={"images": 24, "size": 32})
    for name in "ab":
        build_stream(scenes, tmp_path / name)
    for task in scenes.tasks:
        assert rows_of(tmp_path / "a", task) == rows_of(tmp_path / "b", task)
    assert read_record(tmp_path / "a/summary.json")["generated"]
    assert all(path.is_file() for path in read_image_paths(tmp_path / "a").values())
    assert source_paths(scenes) == []


def test_data_inside_the_output_folder_is_not_overwritten(out):
    with pytest.raises(CvqaError, match="which cvqa overwrites"):
        build(write_table(out, table()), out)
    assert len(list(out.glob("images/*"))) == 30


def test_the_sources_of_data_in_the_project_leave_out_its_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_table(Path(), table())
    write(Path("dvc.yaml"), "")
    before = source_paths(params(path))
    assert set(before) == {path, *Path("images").iterdir()}
    build(path, Path("data/stream"))
    for folder in ("data/stream/images", "reports", ".dvc/cache"):
        shutil.copytree("images", folder)
    assert source_paths(params(path)) == before
    assert not any(path.is_absolute() for path in read_image_paths(Path("data/stream")).values())


def test_parameters_import_nothing_heavy():
    code = "import sys, cvqa.data.params, cvqa.cli.check; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"numpy", "pandas", "pyarrow", "PIL", "torch"}.isdisjoint(modules)
