"""What the stages that only read tables must not wait for."""

import shutil
import subprocess
import sys

SLOW = {"torch", "transformers", "matplotlib", "pandas", "sklearn", "scipy.stats"}
STAGES = """
import runpy, sys
for stage in ("evaluate", "model", "studies", "compare", "report", "calibrate"):
    assert "scipy.optimize" not in sys.modules, stage  # Only calibration needs it.
    sys.argv[1:] = [stage]
    runpy.run_module("cvqa.stage", run_name="__main__")
print(*sys.modules)

import pyarrow  # A user's router or rule may still want a DataFrame.
assert pyarrow.table({"a": [1]}).to_pandas().shape == (1, 1)
"""


def test_cheap_stages_import_no_slow_library_when_no_figure_changed(smoke_project, tmp_path):
    project = shutil.copytree(smoke_project, tmp_path / "project")
    command = [sys.executable, "-c", STAGES]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "cvqa.report.drawing" in (loaded := set(done.stdout.split()))
    assert not SLOW & loaded
