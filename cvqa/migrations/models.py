"""A multiple-choice model of formats 1 and 2, which held a mixture and nothing else."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from cvqa.migrations.records import CHOICE_TASK, DEFAULTS
from cvqa.routing.calibrator import Calibrator
from cvqa.routing.judging import Calibration, Calibrations
from cvqa.routing.networks import Perceptron
from cvqa.routing.params import AbstainParams
from cvqa.routing.router import Router
from cvqa.routing.scaling import Scaling
from cvqa.storage import layout
from cvqa.storage.files import copy, write_record
from cvqa.storage.tensors import read_tensors


@contextmanager
def model_parts(folder: Path, files: Collection[str]) -> Iterator[Path]:
    """A folder with the model's experts, router and calibration: its own, if it has those."""
    if layout.MIXTURE not in files:
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="cvqa-") as scratch:
        parts = Path(scratch)
        copy(folder / layout.MIXTURE, (expert := parts / "experts" / CHOICE_TASK) / layout.MIXTURE)
        write_record(expert / "expert.json", {"answers": [], "scoring": "exact"})
        width = len(read_tensors(expert / layout.MIXTURE, "numpy")[0]["centre"])
        state = {"layers.0.weight": np.zeros((1, width)), "layers.0.bias": np.zeros(1)}
        router = Router("perceptron", {}, Perceptron(), width, [CHOICE_TASK], state)
        router.save(parts / "router.safetensors")
        steps = {CHOICE_TASK: Calibration(Scaling(), Calibrator(), None, rows=0)}
        abstain = AbstainParams(**DEFAULTS["abstain"])
        Calibrations(steps=steps, abstain=abstain).write(parts / "calibration.json")
        yield parts
