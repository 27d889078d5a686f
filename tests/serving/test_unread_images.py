"""A sound file that cvqa does not read is refused for its real cause, however it is given."""

import json

import httpx2
import numpy as np
import pytest

from cvqa import CvqaError
from tests.data.samples import DICOM, png, tiff, write
from tests.serving.support import serving

FILES = {
    "scan.dcm": (DICOM, "is a DICOM file"),
    "field.tif": (tiff(np.ones((4, 4, 5), "f4"), colour=False), "is a TIFF with 5 bands"),
}


def test_predict_names_the_cause_in_any_image_folder(cli, model_folder, tmp_path):
    write(tmp_path / "first/a.png", png(1))
    for name, (data, cause) in FILES.items():
        with pytest.raises(CvqaError, match=f"{name}.*{cause}"):
            cli("predict", model_folder, write(tmp_path / "second" / name, data), "Why?")
    rows = "".join(f"{name},Why?\n" for name in ["a.png", *FILES])
    source, output = write(tmp_path / "ask/a.csv", f"image,question\n{rows}"), tmp_path / "a.jsonl"
    folders = ["--images", tmp_path / "first", "--images", tmp_path / "second"]
    cli("predict", model_folder, "--questions", source, "--output", output, *folders)
    answered, *refused = map(json.loads, output.read_text().splitlines())
    assert answered["answer"]
    for row, (_, cause) in zip(refused, FILES.values(), strict=True):
        assert cause in row["error"]


def test_the_service_names_the_cause(model):
    pytest.importorskip("uvicorn", reason="the serve extra is not installed")
    with serving(model) as url, httpx2.Client(trust_env=False, timeout=120) as http:
        for name, (data, cause) in FILES.items():
            reply = http.post(f"{url}/ask", files={"image": (name, data)}, data={"question": "?"})
            assert reply.is_client_error
            assert cause in reply.text
