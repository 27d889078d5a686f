import json
from pathlib import Path

import pytest

import cvqa
from cvqa.storage.files import FORMAT_VERSION
from tests.serving.support import assert_alike

FORMATS = [f"format_{version}" for version in range(1, FORMAT_VERSION + 1)]


@pytest.mark.parametrize("name", [*FORMATS, *(f"{name}/generative" for name in FORMATS[1:])])
def test_a_model_of_every_format_loads_and_answers_as_recorded(name):
    folder = Path(__file__).parent / name
    model = cvqa.load(folder / "model", device="cpu")
    recorded = json.loads((folder / "expected.json").read_bytes())
    assert len(recorded) >= 3
    for expected in recorded:
        assert_alike(model.ask(folder / expected["image"], expected["question"]), expected, 5e-3)
