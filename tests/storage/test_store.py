import dataclasses

import pyarrow as pa

from cvqa.storage import kinds
from cvqa.storage.pruning import FOLDERS
from cvqa.storage.store import Kind


def test_a_key_follows_the_inputs_and_every_version_that_it_builds_on():
    below = Kind("below", "tables", ".parquet")
    above = Kind("above", "tables", ".parquet", builds_on=below)
    renewed = dataclasses.replace(above, builds_on=dataclasses.replace(below, version=2))
    entries = below.entry(1), above.entry(1), above.entry(2), renewed.entry(1)
    assert len({entry.key for entry in entries}) == 4
    assert above.entry({"a": 1, "b": 2}) == above.entry({"b": 2, "a": 1})


def test_a_table_is_computed_once_and_again_if_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("CVQA_CACHE", str(tmp_path))
    entry, calls = kinds.CELLS.entry("inputs"), []

    def compute():
        calls.append(1)
        return pa.table({"row": [1, 2]})

    assert entry.table(compute).equals(entry.table(compute))
    assert len(calls) == 1
    entry.path.write_bytes(entry.path.read_bytes()[:-1])
    assert entry.table(compute).to_pydict() == {"row": [1, 2]}
    assert len(calls) == 2
    assert entry.restore(tmp_path / "output")
    assert not kinds.CELLS.entry("other inputs").restore(tmp_path / "output")


def test_every_kind_can_be_pruned_but_the_tiny_models():
    folders = {kind.folder for kind in vars(kinds).values() if isinstance(kind, Kind)}
    assert folders - {"tiny"} == set(FOLDERS)
