"""A project that is driven through real DVC."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from cvqa.core.hashing import file_digest
from cvqa.pipeline.params_file import update_params
from cvqa.pipeline.presets import resolve


class Project:
    def __init__(self, root, store):
        self.root, self.store, self.output = root, store, ""

    def run(self, *command, fails=False):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = {**os.environ, "PATH": path, "CVQA_CACHE": str(self.store), "HF_HUB_OFFLINE": "1"}
        env |= {f"GIT_{who}_NAME": "test" for who in ("AUTHOR", "COMMITTER")}
        env |= {f"GIT_{who}_EMAIL": "test@localhost" for who in ("AUTHOR", "COMMITTER")}
        done = subprocess.run(command, cwd=self.root, env=env, capture_output=True, text=True)
        self.output = done.stdout + done.stderr
        assert bool(done.returncode) == fails, self.output

    def repro(self, *targets):
        """The stages that ran, apart from the check that always does."""
        self.run("dvc", "repro", "--no-run-cache", *targets)
        return set(re.findall(r"Running stage '(.+)':", self.output)) - {"inputs"}

    def set(self, *settings):
        update_params(self.root / "params.yaml", resolve([], list(settings)))

    def hashes(self, *patterns):
        found = [path for pattern in patterns for path in self.root.glob(pattern)]
        files = [path for path in found if path.is_file() and path.name != ".gitignore"]
        assert files
        return {str(path.relative_to(self.root)): file_digest(path) for path in files}

    def edit_rows(self, change):
        table = self.root / "scenes/questions.jsonl"
        rows = [change(json.loads(line)) for line in table.read_text().splitlines()]
        table.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def copy(self, folder):
        shutil.copytree(self.root, folder / "project", symlinks=True)
        return Project(folder / "project", folder / "store")

    @property
    def loaded_a_model(self):
        """A tiny model is written to the store when first loaded, and a copy's store is empty."""
        return (self.store / "tiny").exists()
