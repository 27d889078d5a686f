"""Features and cells of formats 1 and 2, in today's columns. Today's pass unchanged."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cvqa.backbones.reading import Flaw
from cvqa.experts.opinion import COLUMNS, Opinion
from cvqa.migrations.records import upgrade_vocabulary
from cvqa.storage.parquet import ROW_GROUP, read_notes, read_table

_UTILITIES = ["id", "split", "expected_score", "top_score", "top_answer"]


def upgrade_features(table: pa.Table) -> pa.Table:
    """Or embeddings. They recorded only whether a question was cut."""
    if "flaw" in table.column_names:
        return table
    cut = (
        table["truncated"].to_pylist()
        if "truncated" in table.column_names
        else [False] * len(table)
    )
    flaws = [Flaw.LONG_QUESTION if own else None for own in cut]
    return table.append_column("flaw", pa.array(flaws, pa.string()))


def read_cell(path: Path, features: Path) -> tuple[pa.Table, dict[str, Any]]:
    """The cell and its notes. The texts of its last logits were the proposals in `features`."""
    table, notes = read_table(path), upgrade_vocabulary(read_notes(path))
    if "rest" in table.column_names:
        return table, notes
    size, top = len(notes["answers"]), notes.pop("top_logits", None)
    notes.pop("listed", None)
    proposals = dict(
        zip(*read_table(features, ["id", "proposals"]).to_pydict().values(), strict=True)
    )
    parts = []
    for batch in table.to_batches(ROW_GROUP):
        for _, rows in groupby(batch.to_pylist(), _layout):
            parts.append(_columns(list(rows), proposals, size, top))
    said = pa.concat_tables(parts)
    return pa.table(
        {name: table[name] for name in _UTILITIES} | {n: said[n] for n in COLUMNS.names}
    ), notes


def _layout(row: dict[str, Any]) -> str | None:
    return next((key for key in ("answers", "kept_logits", "logits") if row.get(key)), None)


def _columns(
    rows: list[dict[str, Any]], proposals: dict[str, Any], size: int, top: int | None
) -> pa.Table:
    if not (kind := _layout(rows[0])):
        return pa.table([pa.nulls(len(rows), own) for own in COLUMNS.types], schema=COLUMNS)
    if kind == "answers":
        listed = [list(zip(row["answers"], row["log_probs"], strict=True)) for row in rows]
        unfinished = [row.get("unfinished") or () for row in rows]
        return replace(Opinion.of_lists(listed, size), unfinished=unfinished).to_table(size)
    logits = np.array([row[kind] for row in rows], np.float32)
    if top:
        kept, slots = logits, logits.shape[1] - min(top, size)
        logits = np.array([[row["rest_logit"]] * (size + slots) for row in rows], np.float32)
        np.put_along_axis(logits, np.array([row["kept_columns"] for row in rows]), kept, axis=1)
    texts = [
        [own["text"] for own in proposals[row["id"]][: logits.shape[1] - size]] for row in rows
    ]
    return Opinion.of_logits(logits, texts).to_table(size, top)
