"""Estimates, a full disk, too little memory, and pruning."""

import json
import os
import re
import resource
import shutil
import signal
import time
from types import SimpleNamespace

import pyarrow as pa
import pytest
import torch
from typer.testing import CliRunner

from cvqa.backbones.shards import write_image
from cvqa.cli.main import app
from cvqa.core.errors import CvqaError, explain
from cvqa.experts.params import ExpertParams, TableParams
from cvqa.pipeline.dvc_file import run_stage
from cvqa.pipeline.estimate import Rates, TaskSize, estimate_features, estimate_stream
from cvqa.storage import layout
from cvqa.storage.files import write_text
from cvqa.storage.parquet import write_table
from cvqa.storage.store import store_path


def test_an_estimate_by_hand():
    rates = Rates(2.0, 0.5, 0.1, image_bytes=1000, question_bytes=100, width=10)
    sizes = {"old": TaskSize(100, 10, answers=50), "new": TaskSize(20, 5, answers=8)}
    settings = (
        dict.fromkeys(sizes, ExpertParams(epochs=2, max_answers=30)),
        TableParams(train_rows=40),
    )
    cells = [("old", "new"), ("new", "new"), ("new", "old")]
    found = estimate_stream(
        estimate_features(rates, 3, 25), rates, sizes, ["new"], cells, *settings
    )
    # The new cells have 25, 25 and 50 rows, and 5 x 30, 5 x 8 and 10 x 8 logits.
    assert found.seconds == pytest.approx(6 + 12.5 + (2 * 2.5 * 20 + 100) * 0.1)
    assert (found.state_bytes, found.table_bytes) == (5500, 1500 + 100 * 30 + 2 * 270)


def test_a_small_disk_is_refused_before_any_image_is_encoded(project, change, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    shutil.rmtree(layout.TABLES)
    change("retrain.color=now")
    for stage in (["expert", "color"], ["tables"]):
        with pytest.raises(CvqaError, match="needs about"):
            run_stage(*stage)
    shutil.rmtree(layout.FEATURES)
    with pytest.raises(CvqaError, match=r"needs about .* which has 1\.0 kB free"):
        run_stage("features")
    assert not store_path("images").exists()
    change("compute.check_disk=false")
    run_stage("features")
    promised = float(re.findall(r"([\d.]+) kB in the store", capsys.readouterr().out)[-1])
    states = [
        p for kind in ("images", "questions") for p in store_path(kind).rglob("*.safetensors")
    ]
    assert 0.8 < 1000 * promised / sum(path.stat().st_size for path in states) < 1.5


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_text(path, "x" * 50_000),
        lambda path: write_image(path, torch.zeros(50_000)),
        lambda path: write_table(path, pa.table({"x": torch.rand(50_000).numpy()})),
    ],
)
def test_a_write_without_room_names_the_file_and_loses_nothing(tmp_path, write):
    (path := tmp_path / "result").write_text("earlier")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(CvqaError, match=r"no room to write .*result"):
            write(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_running_out_of_memory_says_what_to_set_and_a_bug_does_not():
    assert "compute.pass_rows" in explain(
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate")
    )
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert "compute.pass_rows" in explain(caught.value)
    assert explain(RuntimeError("shapes differ")) is None


def test_pruning_takes_the_least_used_and_spares_replies_and_strangers(tmp_path, monkeypatch):
    monkeypatch.setenv("CVQA_CACHE", str(tmp_path))
    a, c, d = f"{'a' * 64}.json", f"{'c' * 64}.parquet", f"{'d' * 64}.safetensors"
    ages = {
        f"cues/aa/{a}": 90,
        "images/holiday.jpg": 90,
        f"images/bb/{'b' * 64}.safetensors": 40,
        f"tables/cc/{c}": 9,
        f"images/dd/{d}": 5,
        f"tables/ee/.1-{'e' * 32}.partial/new": 2,
    }
    for name, days in ages.items():
        write_text(tmp_path / name, "x" * 1000)
        os.utime(tmp_path / name, (time.time() - days * 86_400,) * 2)

    def left(*options):
        shown = json.loads(CliRunner().invoke(app, ["cache", "--json", *options]).stdout)
        return shown["bytes"], sorted(path.name for path in tmp_path.rglob("*") if path.is_file())

    assert left()[0] == 5000
    assert left("--older-than", "30") == (3000, [a, c, d, "holiday.jpg"])
    assert left("--max-size", "0.0000025") == (2000, [a, d, "holiday.jpg"])
    assert left("--max-size", "0", "--cues") == (0, ["holiday.jpg"])


def test_a_bad_answer_list_is_refused_by_the_first_stage(project, change):
    (project / "answers.json").write_text("[1, 2]")
    change("expert.answer_list=answers.json")
    with pytest.raises(CvqaError, match=r"answers\.json must be a JSON list"):
        run_stage("inputs")


def test_a_router_with_no_rows_to_learn_from_is_refused(project, change):
    change("router.rows=val", "expert.reserved_share=0.999999")
    run_stage("tables")
    with pytest.raises(CvqaError, match=r"router\.rows is val, but \w+ has no such row"):
        run_stage("router")
