import json
import subprocess
import sys

import pytest

from cvqa.pipeline.dvc_file import stage_files
from cvqa.storage.fingerprint import fingerprint

LOADED = """
import json, runpy, sys
runpy.run_path(sys.argv[1])
files = [name for name, module in sys.modules.items() if not hasattr(module, "__path__")]
print(json.dumps([name for name in files if name.startswith("cvqa.")]))
"""


@pytest.mark.parametrize("stage", ["stream", "steps", "calibrate"])
def test_a_fingerprint_covers_what_python_really_imports(stage):
    source = stage_files()[stage]
    done = subprocess.run([sys.executable, "-c", LOADED, source], capture_output=True, check=True)
    assert {"cvqa.storage.files"} < set(json.loads(done.stdout)) <= set(fingerprint(source))


def test_help_does_not_import_torch():
    script = (
        "import sys, cvqa.cli.main; sys.exit('torch' in sys.modules or 'pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
