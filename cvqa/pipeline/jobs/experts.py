"""The job of an `expert` stage. Its result is one zip file, whose checksums reveal damage."""

import tempfile
import zipfile
from pathlib import Path

from cvqa.core.hashing import digest, file_digest
from cvqa.experts.checkpoint import Checkpoint
from cvqa.experts.optimizing import peak_bytes
from cvqa.experts.params import ExpertParams
from cvqa.experts.training import train_expert
from cvqa.pipeline.jobs.tasks import open_task
from cvqa.pipeline.jobs.work import Work
from cvqa.pipeline.project.sections import read_section
from cvqa.storage import layout
from cvqa.storage.costs import Cost, record_expert_cost
from cvqa.storage.files import atomic, reading, remove
from cvqa.storage.fingerprint import code_key
from cvqa.storage.store import store_path


class ExpertWork(Work):
    def __init__(self, revision: str) -> None:
        super().__init__(revision)
        self._params = read_section("expert", ExpertParams)

    def is_stored(self, task: str) -> bool:
        try:
            with zipfile.ZipFile(self._stored(task)) as packed:
                return packed.testzip() is None
        except (OSError, EOFError, zipfile.BadZipFile):
            return False

    def train(self, task: str) -> None:
        stored, bench = self._stored(task), self.bench
        opened = open_task(task, bench, self._params)
        checkpoint = Checkpoint(
            store_path("checkpoints", f"{stored.stem}.safetensors"),
            self.compute.checkpoint_seconds,
        )
        with tempfile.TemporaryDirectory(prefix="cvqa-") as scratch:
            train_expert(
                bench.backbone, opened, self._params, folder := Path(scratch, task), checkpoint
            )
            record_expert_cost(folder, Cost(checkpoint.elapsed, peak_bytes(opened.device)))
            with atomic(stored) as file, zipfile.ZipFile(file, "w") as packed:
                for path in sorted(folder.iterdir()):
                    packed.write(path, path.name)
        remove(checkpoint.path)

    def unpack(self, task: str, folder: Path) -> None:
        with atomic(folder) as scratch:
            with reading(stored := self._stored(task), zipfile.BadZipFile):
                packed = zipfile.ZipFile(stored)
            with packed:
                packed.extractall(scratch)

    def _stored(self, task: str) -> Path:
        files = [layout.task_file(task), layout.features_file(task), *self._params.files]
        contents = list(map(file_digest, files))
        key = digest(
            code_key(__file__), self.bench.identity, self._params.model_dump(), task, contents
        )
        return store_path("experts", f"{key}.zip")
