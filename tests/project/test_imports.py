import json
import subprocess
import sys

import pytest

from cvqa.fingerprint import fingerprint
from cvqa.project.stages import TEMPLATE, stage_files

LOADED = """
import json, runpy, sys
runpy.run_path(sys.argv[1])
files = [name for name, module in sys.modules.items() if not hasattr(module, "__path__")]
print(json.dumps([name for name in files if name.startswith("cvqa.")]))
"""


def reached(package):
    sources = list((TEMPLATE / "cvqa" / package).rglob("*.py"))
    assert len(sources) > 3
    return {name for source in sources for name in fingerprint(source)}


@pytest.mark.parametrize("stage", ["stream", "steps", "calibrate"])
def test_a_fingerprint_covers_what_python_really_imports(stage):
    source = stage_files()[stage]
    done = subprocess.run([sys.executable, "-c", LOADED, source], capture_output=True, check=True)
    assert {"cvqa.files"} < set(json.loads(done.stdout)) <= set(fingerprint(source))


def test_imports_point_one_way():
    for package in ("routing", "report", "evaluation"):
        assert not reached(package) & {"transformers", "peft"}
    for package in ("data", "metrics"):
        layers = {name.split(".")[1] for name in reached(package) if "." in name}
        assert not layers & {"backbones", "experts", "routing", "report", "serving", "evaluation"}
    experts = fingerprint(stage_files()["expert"])
    assert {"cvqa.backbones.vilt", "torch", "peft"} < set(experts)
    assert not any(name.startswith(("cvqa.routing", "cvqa.data.readers")) for name in experts)


def test_help_does_not_import_torch():
    script = (
        "import sys, cvqa.cli.main; sys.exit('torch' in sys.modules or 'pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
