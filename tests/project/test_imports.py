import subprocess
import sys
from pathlib import Path

import cvqa
from cvqa.pipeline.dvc_file import stage_files
from cvqa.storage import fingerprint


def test_help_does_not_import_torch():
    script = (
        "import sys, cvqa.cli.main; sys.exit('torch' in sys.modules or 'pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_digest_of_the_package_covers_modules_stages_and_templates(monkeypatch):
    hashed = []
    monkeypatch.setattr(fingerprint, "source_hash", lambda path: hashed.append(path) or "")
    fingerprint.package_digest.__wrapped__()
    package = Path(cvqa.__file__).parent
    modules = [own for name, own in sys.modules.items() if name.startswith("cvqa.")]
    used = {Path(own.__file__) for own in modules if own.__file__}
    used |= {*stage_files().values(), *filter(Path.is_file, package.glob("report/templates/**/*"))}
    assert used <= set(hashed)
