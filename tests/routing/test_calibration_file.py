from pathlib import Path

import pytest

from cvqa.core.errors import CvqaError
from cvqa.routing.judging import Calibrations
from cvqa.storage.files import read_record, write_record

RELEASED = Path(__file__).parents[1] / "serving" / "format_1" / "model" / "calibration.json"


def test_a_released_file_is_read_whole_and_written_as_it_was(tmp_path):
    Calibrations.read(RELEASED).write(tmp_path / "again.json")
    again, released = (read_record(path)["steps"] for path in (tmp_path / "again.json", RELEASED))
    for task, step in released.items():
        assert again[task]["threshold"].pop("estimate") is None
        assert {key: again[task][key] for key in step} == step


@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("scaling", {"temperature": 0}),
        ("scaling", {"bias": [1]}),
        ("scaling", {"scale": None}),
        ("scaling", {"kind": "matrix"}),
        ("threshold", {"value": 7}),
        ("threshold", {"rows": None}),
        ("calibrator", {"slope": "steep"}),
    ],
)
def test_damage_is_named(tmp_path, part, damage):
    record = read_record(RELEASED)
    record["steps"]["exist"][part] |= damage
    write_record(tmp_path / "calibration.json", record)
    with pytest.raises(CvqaError, match=rf"(?s)calibration\.json is damaged.*exist\.{part}"):
        Calibrations.read(tmp_path / "calibration.json")
