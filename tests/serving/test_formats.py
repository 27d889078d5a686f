import json
from pathlib import Path

import pytest

import cvqa
from cvqa.storage.files import FORMAT_VERSION
from tests.serving.support import assert_alike


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_model_of_every_format_loads_and_answers_as_recorded(version):
    folder = Path(__file__).parent / f"format_{version}"
    model = cvqa.load(folder / "model", device="cpu")
    recorded = json.loads((folder / "expected.json").read_bytes())
    assert len(recorded) >= 3
    for expected in recorded:
        assert_alike(model.ask(folder / expected["image"], expected["question"]), expected, 5e-3)
