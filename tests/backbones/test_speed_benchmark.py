"""The speed benchmarks on tiny models: that they run and can disagree, not how fast they are."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def run(script, folder, *options):
    command = [sys.executable, BENCHMARKS / script, "--backbone", "tiny-blip", "--json", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr + done.stdout
    return json.loads(done.stdout)


@pytest.mark.slow
def test_cvqa_agrees_with_the_plain_loop(tmp_path):
    results = run("speed.py", tmp_path, "--rows", "12", "--no-dvc")
    assert results["results_agree"]
    assert results["speedup_over_plain"] == results["measured"]["slice"]["speedup"]
    derived = results["derived"]
    assert derived["passes"]["cvqa"]["image"] == derived["images"] < derived["questions"]
    assert derived["blip"].keys() == derived["vilt"].keys() >= {"speedup_over_plain"}


def test_a_plain_loop_with_another_recipe_disagrees(smoke_project, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from timing.agreement import compare
    from timing.plain_loop import PlainLoop
    from timing.stock import StockBlip, load_blip
    from timing.workload import Stream

    from cvqa.pipeline.params_file import updated_params

    def agrees(overlay):
        params = updated_params(smoke_project / "params.yaml", overlay)
        backbone, stream = load_blip(params), Stream(smoke_project, params)
        loop = PlainLoop(StockBlip(backbone), stream, params)
        return compare(smoke_project, loop, *loop.run(), backbone.precision)["agree"]

    assert agrees({})
    assert not agrees({"expert": {"learning_rate": 0}})
    assert not agrees({"aggregate": {"top_k": 1}})


@pytest.mark.slow
def test_appending_reruns_no_other_expert(tmp_path):
    results = run("whole_run.py", tmp_path, "--sample", "8")
    stages, derived = results["measured"]["stage_seconds"], results["derived"]
    assert [stage for stage in stages["append"] if "@" in stage] == ["expert@color", "router@color"]
    assert "expert@exist" in stages["cold"]
    assert {"stream", "evaluate", "report"} <= derived["repeated_seconds"].keys()
    assert not {"features", "tables"} & derived["repeated_seconds"].keys()
