import json
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cvqa.core.errors import CvqaError
from cvqa.storage import parquet
from cvqa.storage.parquet import content_digest, matrix_column, read_notes, read_table, write_table


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    logits = matrix_column(random.normal(size=(4, 5)).astype(np.float16), np.arange(6) % 3 > 0)
    return pa.table({"top_score": random.random(6, np.float32), "logits": logits})


@pytest.mark.parametrize("bit", [0, 3, 7])
def test_a_flipped_bit_is_noticed_in_every_byte_of_the_file(tmp_path, table, bit):
    write_table(path := tmp_path / "cell.parquet", table, answers=["yes", "no"])
    intact = path.read_bytes()
    assert (read_notes(path), read_table(path).equals(table)) == ({"answers": ["yes", "no"]}, True)
    for place in range(len(intact)):
        path.write_bytes(intact[:place] + bytes([intact[place] ^ 1 << bit]) + intact[place + 1 :])
        with pytest.raises(CvqaError, match=r"cell\.parquet"):
            read_notes(path)


def test_a_file_that_was_verified_is_verified_again_once_it_changes(tmp_path, table, monkeypatch):
    monkeypatch.setattr("cvqa.storage.files._SETTLED_SECONDS", -1)
    write_table(path := tmp_path / "cell.parquet", table)
    assert read_table(path).equals(table)
    path.write_bytes(b"PAR1\0" + path.read_bytes()[4:])
    with pytest.raises(CvqaError, match="checksum"):
        read_notes(path)


def test_notes_that_imitate_the_checksum_do_not_mislead(tmp_path, table):
    imitation = "cvqa_file_crc32\x18\x0800000000"
    write_table(path := tmp_path / "t", table.append_column(imitation, [[imitation] * 6]))
    assert read_table(path)[imitation].to_pylist() == [imitation] * 6


@pytest.mark.parametrize("notes", [{"format_version": 1}, {"format_version": 2, "top_logits": 3}])
def test_tables_as_the_first_release_stamped_them_are_read(tmp_path, table, notes):
    stamp = json.dumps(notes).encode()
    stamped = {"cvqa": stamp, "cvqa_crc32": b"%08x" % zlib.crc32(stamp)}
    pq.write_table(table.replace_schema_metadata(stamped), tmp_path / "t")
    assert read_table(tmp_path / "t").equals(table)


def test_a_digest_of_contents_sees_values_and_not_their_layout(monkeypatch):
    monkeypatch.setattr(parquet, "_DIGEST_ROWS", 2)
    whole = pa.table({"text": list("abcde")})
    pieces = pa.table({"text": pa.chunked_array([["a"], list("bcde")], pa.large_string())})
    assert content_digest(whole) == content_digest(pieces)
    assert content_digest(whole) != content_digest(pa.table({"text": list("abced")}))
