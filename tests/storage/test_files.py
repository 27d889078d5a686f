import os

import pytest

from cvqa.storage import files
from cvqa.storage.files import atomic, sweep_partial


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
