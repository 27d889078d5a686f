"""Cells that keep only each row's largest logits (`tables.top_logits`).

The dropped answers share their total probability equally, so every kept answer has the probability
that it had. The slots for proposals are always kept: they are few, and -inf marks the unused ones.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import logsumexp

from cvqa.storage.parquet import column_matrix, matrix_column

COLUMNS = ["kept_columns", "kept_logits", "rest_logit"]
_CHUNK = 256


def keep_top_logits(cell: pa.Table, answers: int, count: int) -> pa.Table:
    """Replace `logits`, whose first `answers` columns are the vocabulary, with COLUMNS.

    rest_logit = log mean exp(z) over the dropped logits z. Of equal logits the first are kept.
    """
    logits, present = column_matrix(cell["logits"]), cell["logits"].is_valid().to_numpy()
    count, slots = min(count, answers), np.arange(answers, logits.shape[1])
    columns = np.empty((len(logits), count + len(slots)), np.int32)
    columns[:, count:] = slots
    rest = np.full(len(logits), -np.inf, np.float32)
    for start in range(0, len(logits), _CHUNK):
        span = slice(start, start + _CHUNK)
        known = logits[span, :answers].astype(np.float32)
        least = np.partition(known, -count, axis=1)[:, -count, None]
        above, level = known > least, known == least
        kept = above | level & (level.cumsum(axis=1) <= count - above.sum(axis=1, keepdims=True))
        columns[span, :count] = kept.nonzero()[1].reshape(-1, count)
        if dropped := answers - count:
            rest[span] = logsumexp(known[~kept].reshape(-1, dropped), axis=1) - np.log(dropped)
    every_rest = np.zeros(len(cell), np.float32)
    every_rest[present] = rest
    values = (
        matrix_column(columns, present),
        matrix_column(np.take_along_axis(logits, columns, axis=1), present),
        pa.array(every_rest, mask=~present),
    )
    cell = cell.drop_columns("logits")
    for name, column in zip(COLUMNS, values, strict=True):
        cell = cell.append_column(name, column)
    return cell


def restore_logits(rows: pa.Table, answers: int, count: int) -> NDArray[np.floating[Any]]:
    """(rows, the expert's columns), from the COLUMNS of held-out rows."""
    columns, kept = column_matrix(rows["kept_columns"]), column_matrix(rows["kept_logits"])
    slots = max(columns.shape[1] - min(count, answers), 0)
    logits = np.repeat(rows["rest_logit"].to_numpy()[:, None], answers + slots, axis=1)
    np.put_along_axis(logits, columns, kept, axis=1)
    return logits
