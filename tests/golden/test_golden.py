"""No code is part of a costly result's key, so these tests are what keeps the store honest."""

import pytest

from cvqa.storage.files import read_json
from tests.golden.outputs import CURRENT, GOLDEN, agree, compute

pytestmark = pytest.mark.xdist_group("golden")
RECORD = "run `python -m tests.golden.outputs`"


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CVQA_CACHE", str(tmp_path_factory.mktemp("store")))
        return compute(tmp_path_factory.mktemp("golden"))


@pytest.mark.parametrize("name", CURRENT)
def test_numbers_move_only_with_their_version(outputs, name):
    recorded = read_json(GOLDEN).get(name, {})
    assert recorded.get("versions") == CURRENT[name], f"{name} has a new version: {RECORD}."
    assert agree(name, outputs[name], recorded["numbers"]), (
        f"The numbers of {name} moved from {recorded['numbers']} to {outputs[name]}. If that is "
        "meant, raise its version in cvqa/storage/kinds.py (for one baseline, in "
        f"cvqa/baselines/planning.py), and {RECORD}."
    )
