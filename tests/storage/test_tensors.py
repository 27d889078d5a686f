"""Damage to a stored file is found, whatever its kind."""

import shutil
import sqlite3
from contextlib import chdir, closing

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from cvqa.backbones.tiny import tiny_folder
from cvqa.baselines.training import read_checkpoint_notes
from cvqa.choice.mixture import Mixture, TrainedMixture
from cvqa.choice.params import MixtureParams
from cvqa.core.errors import CvqaError
from cvqa.core.hashing import folder_digest
from cvqa.experts.checkpoint import BestEpoch, Checkpoint, Progress
from cvqa.pipeline.dvc_file import run_pipeline
from cvqa.routing.router import Router
from cvqa.storage import files, kinds, layout, tensors
from cvqa.storage.memo import Memo
from cvqa.storage.store import store_path
from cvqa.storage.tensors import is_stored, read_tensors, write_tensors

ARRAYS = {"a": np.arange(1.0, 9.0), "b": np.ones((2, 3), np.float16)}


def zero(path):
    """The second half of the tensors' bytes, as a crash of the machine can leave them."""
    content = path.read_bytes()
    kept = (len(content) + 8 + int.from_bytes(content[:8], "little")) // 2
    assert any(content[kept:])
    path.write_bytes(content[:kept].ljust(len(content), b"\0"))


def test_a_file_is_byte_stable_and_plain_safetensors(tmp_path):
    write_tensors(first := tmp_path / "first", ARRAYS, name="é", crc=1)
    as_torch = {name: torch.tensor(ARRAYS[name]) for name in "ba"}
    write_tensors(second := tmp_path / "second", as_torch, name="é", crc=1)
    assert first.read_bytes() == second.read_bytes()
    np.testing.assert_equal(load_file(first), ARRAYS)
    np.testing.assert_equal(read_tensors(first, "numpy"), (ARRAYS, {"name": "é", "crc": 1}))


def test_no_changed_byte_goes_unseen(tmp_path):
    write_tensors(path := tmp_path / "file", ARRAYS, step=3)
    whole = path.read_bytes()
    assert is_stored(path)
    for place, byte in enumerate(whole):
        for other in {0, byte ^ 1} - {byte}:
            path.write_bytes(whole[:place] + bytes([other]) + whole[place + 1 :])
            assert not is_stored(path)
        path.write_bytes(whole[:place])
        assert not is_stored(path)


def test_a_file_without_a_checksum_opens_but_is_not_taken_from_the_store(tmp_path):
    save_file(ARRAYS, path := tmp_path / "old")
    np.testing.assert_equal(read_tensors(path, "numpy"), (ARRAYS, {}))
    assert not is_stored(path)


def test_an_unchanged_file_is_verified_once(tmp_path, monkeypatch):
    write_tensors(path := tmp_path / "file", ARRAYS)
    passes, checksums = [], tensors._checksums
    monkeypatch.setattr(files, "_SETTLED_SECONDS", -1)
    monkeypatch.setattr(tensors, "_checksums", lambda own: passes.append(own) or checksums(own))
    assert is_stored(path)
    read_tensors(path, mapped=True)
    assert passes == [path]


def test_zeroed_states_and_routers_are_computed_again(smoke_project, tmp_path, monkeypatch):
    project = shutil.copytree(smoke_project, tmp_path / "project")
    monkeypatch.setenv("CVQA_CACHE", str(tmp_path / "store"))

    def train_again():
        for folder in (layout.EXPERTS / "color", layout.ROUTERS):
            shutil.rmtree(project / folder)
        shutil.rmtree(store_path(kinds.EXPERTS.folder), ignore_errors=True)
        run_pipeline(project, "expert", "router")
        return [folder_digest(project / folder) for folder in (layout.EXPERTS, layout.ROUTERS)]

    expected = train_again()
    for kind in (kinds.IMAGE_STATES, kinds.QUESTION_STATES, kinds.ROUTERS):
        paths = list(store_path(kind.folder).rglob("*.safetensors"))
        assert paths
        for path in paths:
            zero(path)
    assert train_again() == expected
    with chdir(project):
        zero(path := layout.router_file("color"))
        with pytest.raises(CvqaError, match=r"color\.safetensors is damaged"):
            Router.load(path)


def test_a_zeroed_checkpoint_is_not_continued(tmp_path):
    weights = [torch.ones(9, requires_grad=True)]
    optimizer = torch.optim.AdamW(weights)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: 1)
    progress = Progress(optimizer, schedule, BestEpoch(weights, "score"))
    (checkpoint := Checkpoint(tmp_path / "file", 0)).save(progress)
    assert checkpoint.restore(progress)
    zero(checkpoint.path)
    assert not checkpoint.restore(progress)


def test_a_zeroed_step_of_a_baseline_counts_as_missing(tmp_path):
    notes = {"vocabulary": None, "trained_parameters": 7, "cost": {}}
    write_tensors(path := tmp_path / "file", ARRAYS, **notes)
    assert read_checkpoint_notes(path).trained_parameters == 7
    zero(path)
    assert read_checkpoint_notes(path) is None


def test_a_zeroed_mixture_is_named(tmp_path):
    TrainedMixture(Mixture(4, MixtureParams()), 2.0, {}).save(path := tmp_path / "mixture")
    assert TrainedMixture.load(path).temperature == 2
    zero(path)
    with pytest.raises(CvqaError, match="mixture is damaged"):
        TrainedMixture.load(path)


def test_a_zeroed_tiny_model_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("CVQA_CACHE", str(tmp_path))
    whole = folder_digest(folder := tiny_folder("tiny-bert"))
    zero(folder / "model.safetensors")
    assert folder_digest(tiny_folder("tiny-bert")) == whole


def test_a_damaged_hash_of_a_file_is_forgotten(tmp_path, monkeypatch):
    monkeypatch.setenv("CVQA_CACHE", str(tmp_path))
    with closing(Memo(entry := kinds.FILE_HASHES.entry())) as memo:
        memo.add({"one": "abcdef", "two": "012345"})
    entry.path.write_bytes(entry.path.read_bytes().replace(b"abcdef", b"abc\0\0\0"))
    with closing(sqlite3.connect(entry.path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    with closing(Memo(entry)) as memo:
        assert (memo.get("one"), memo.get("two")) == (None, "012345")
