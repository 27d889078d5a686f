from pathlib import Path

import pytest

from cvqa.core.errors import CvqaError
from cvqa.routing.calibration import Calibrations
from cvqa.storage.files import read_record, write_record

RELEASED = Path(__file__).parents[1] / "serving" / "format_1" / "model" / "calibration.json"


def test_a_released_file_is_read_whole_and_written_as_it_was(tmp_path):
    Calibrations.read(RELEASED).write(tmp_path / "again.json")
    assert read_record(tmp_path / "again.json") == read_record(RELEASED)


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
