"""A cell is read as it was written, or not at all."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cvqa.analysis.evaluation.predictions import predict_stream
from cvqa.core.errors import CvqaError
from cvqa.routing import mixture
from cvqa.routing.calibration import calibrate_stream
from cvqa.routing.params import AbstainParams, AggregateParams, RouterParams
from cvqa.routing.router import Router
from cvqa.routing.tables import Tables
from cvqa.storage import layout, parquet
from cvqa.storage.parquet import (
    column_matrix,
    matrix_column,
    read_notes,
    read_rows,
    read_table,
    write_table,
)

TASKS = ["exist", "color", "count"]


@pytest.fixture
def project(smoke_project, tmp_path):
    shutil.copytree(smoke_project / "data", tmp_path / "data")
    return tmp_path


def predict(root):
    tables, routing = Tables(root), RouterParams(inputs=["question", "fused", "image"])
    routers = [Router.load(root / layout.router_file(task)) for task in TASKS]
    judge = calibrate_stream(tables, routers, routing, AggregateParams(), AbstainParams())
    found = predict_stream(tables, routers, judge, routing.inputs, AggregateParams(top_k=2))
    steps = np.nan_to_num(column_matrix(found["step_scores"])).tolist()
    return found.drop_columns("step_scores").to_pylist(), steps


@pytest.mark.parametrize("rows", [[], [7], [9, 0, 4, 4, 3], list(range(10))])
def test_rows_are_read_across_row_groups_in_the_order_asked(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(parquet, "ROW_GROUP", 4)
    write_table(tmp_path / "t", pa.table({"row": range(10), "other": range(10)}))
    assert read_rows(tmp_path / "t", ["row"], np.array(rows, int)).to_pydict() == {"row": rows}


def test_a_damaged_logit_stops_evaluation_and_names_the_cell(project):
    path = project / layout.cell_file("color", "color")
    chunk = pq.read_metadata(path).row_group(0).column(5)
    content = bytearray(path.read_bytes())
    content[chunk.data_page_offset + chunk.total_compressed_size - 3] ^= 1
    path.write_bytes(content)
    with pytest.raises(CvqaError, match=r"color\.parquet is damaged.*checksum"):
        predict(project)


def test_logits_from_another_vocabulary_are_refused(project):
    path = project / layout.cell_file("exist", "color")
    notes, rows = read_notes(path), Tables(project)["color"].rows("test")
    shutil.copyfile(project / layout.cell_file("count", "color"), path)
    with pytest.raises(CvqaError, match="another expert or vocabulary"):
        Tables(project)["color"].opinion("exist", rows)
    table = read_table(path)
    wide = matrix_column(np.zeros((len(table), 999), np.float16))
    write_table(path, table.set_column(5, "logits", wide), **notes)
    with pytest.raises(CvqaError, match="logits for another vocabulary"):
        Tables(project)["color"].opinion("exist", rows)


def test_files_without_checksums_and_in_any_row_groups_give_the_same_answers(project, monkeypatch):
    expected = predict(project)
    for path in (project / "data").rglob("*.parquet"):
        stamp = json.dumps({"format_version": 1, **read_notes(path)})
        table = read_table(path).replace_schema_metadata({"cvqa": stamp})
        pq.write_table(table, path, compression="zstd", row_group_size=13)
    monkeypatch.setattr(mixture, "ROW_GROUP", 40)
    monkeypatch.setattr(mixture, "_CHUNK", 3)
    assert predict(project) == expected
