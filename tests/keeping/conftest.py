import tarfile
from pathlib import Path

import pytest

from tests.jobs.conftest import change, project  # noqa: F401
from tests.keeping.support import cvqa


@pytest.fixture
def released(request, tmp_path, monkeypatch):
    """A project as a release left it, as the working directory, with an empty store."""
    name = f"format_{getattr(request, 'param', 1)}.tar.xz"
    with tarfile.open(Path(__file__).with_name(name)) as packed:
        packed.extractall(tmp_path / "released", filter="data")
    monkeypatch.setenv("CVQA_CACHE", str(tmp_path / "store"))
    monkeypatch.chdir(tmp_path / "released")
    return tmp_path / "released"


@pytest.fixture
def upgraded(released):
    cvqa("upgrade")
    return released
