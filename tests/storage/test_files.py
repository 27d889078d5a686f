import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cvqa.core.errors import CvqaError
from cvqa.pipeline.tools import git
from cvqa.storage import files, kinds
from cvqa.storage.files import atomic, sweep_partial, write_text
from cvqa.storage.parquet import write_table
from cvqa.storage.pruning import keep_only, prune
from cvqa.storage.store import Kind


def write_folder(path, text):
    with atomic(path) as scratch:
        scratch.mkdir()
        (scratch / "file").write_text(text)


def listing(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def test_a_folder_is_replaced_whole(tmp_path):
    write_folder(tmp_path / "model", "old")
    (tmp_path / "model/stale").write_text("stale")
    write_folder(tmp_path / "model", "new")
    assert listing(tmp_path) == {"model/file": "new"}


@pytest.mark.parametrize(("renames", "survivor"), [(0, "old"), (1, "old"), (2, "new")])
def test_a_kill_at_any_point_of_replacing_a_folder_leaves_one_copy(tmp_path, renames, survivor):
    write_folder(tmp_path / "model", "old")
    if not (child := os.fork()):
        replace, done = os.replace, []

        def dying(*paths):
            if len(done) < renames:
                done.append(replace(*paths))
            if len(done) == renames:
                os._exit(0)

        files.os.replace = dying
        write_folder(tmp_path / "model", "new")
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    sweep_partial(tmp_path)
    assert listing(tmp_path) == {"model/file": survivor}


def test_a_killed_writer_leaves_nothing_open_to_git_or_others_and_the_next_clears_it(tmp_path):
    git(tmp_path, "init", check=True)
    (own := tmp_path / ".99999999-notes.partial").write_text("the user's")
    if not (child := os.fork()):
        with atomic(tmp_path / "to-label") as scratch:
            scratch.mkdir()
            (scratch / "upload.png").write_text("private")
            os._exit(0)
    os.waitpid(child, 0)
    [left] = set(tmp_path.glob("*.partial")) - {own}
    assert list(left.rglob("upload.png"))
    assert left.stat().st_mode & 0o777 == 0o700
    assert git(tmp_path, "status", "--porcelain", "--untracked-files=all") == f"?? {own.name}\n"
    write_folder(tmp_path / "another", "new")
    assert list(tmp_path.glob("*.partial")) == [own]


def test_a_new_folder_does_not_replace_one_that_was_filled_meanwhile(tmp_path):
    with pytest.raises(CvqaError, match="filled meanwhile"):  # noqa: PT012, SIM117
        with atomic(tmp_path / "out", replace=False) as scratch:
            scratch.mkdir()
            write_folder(tmp_path / "out", "theirs")
    assert listing(tmp_path) == {"out/file": "theirs"}


def test_pruning_deletes_every_kind_of_entry_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("CVQA_CACHE", str(tmp_path))
    theirs = ["images/cat.jpg", f"images/ab/{'ab' * 32}.jpg", "questions/train.parquet"]
    theirs += ["questions/old.partial", "experts/mine.zip", "tables/2024/01.parquet"]
    for name in theirs:
        write_text(tmp_path / name, "theirs")
        os.utime(tmp_path / name, (0, 0))
    for kind in vars(kinds).values():
        if isinstance(kind, Kind) and kind not in (kinds.TINY_MODELS, kinds.COSTS):
            path = kind.entry().path
            write_text(path if kind.suffix else path / "texts" / f"{'0' * 32}.parquet", "ours")
    assert prune(days=None, most_bytes=0, cues=True) > 0
    assert listing(tmp_path) == dict.fromkeys(theirs, "theirs")


def test_only_the_tables_of_removed_tasks_are_cleared(tmp_path):
    for name in ("kept", "removed", "expert/cell", "annotated/cell"):
        write_table(tmp_path / f"{name}.parquet", pa.table({"row": [1]}))
    pq.write_table(pa.table({"row": [1]}), tmp_path / "mine.parquet")
    write_text(tmp_path / "annotated/notes.txt", "mine")
    keep_only(tmp_path, ["kept.parquet"])
    left = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*")}
    assert left == {"kept.parquet", "mine.parquet", "annotated", "annotated/notes.txt"}
