"""An opinion through the columns of a cell, and the cells of older formats."""

from dataclasses import replace
from math import log

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from cvqa.backbones.reading import Flaw
from cvqa.experts.opinion import COLUMNS, Opinion
from cvqa.migrations.tables import read_cell
from cvqa.storage.parquet import write_table

TEXTS = st.lists(st.text(max_size=3), max_size=3)
ROUNDING = {"rtol": 1e-2, "atol": 1e-7}  # Of a log-probability down to -16, in float16.


@st.composite
def rows_of_a_cell(draw):
    """The vocabulary's size, `top`, and an opinion for each row, which a head or a list gives."""
    size, rows = draw(st.integers(0, 6)), []
    for _ in range(draw(st.integers(1, 5))):
        texts = draw(TEXTS)
        logits = draw(st.lists(st.floats(-5, 5), min_size=size + 4, max_size=size + 4))
        if size and draw(st.booleans()):
            row = Opinion.of_logits(np.array([logits[: size + len(texts)]]), [texts]).rounded(size)
        else:
            shares = softmax(logits[: len(texts) + (not texts or draw(st.booleans()))])
            row = Opinion.of_lists([list(zip(texts, np.log(shares), strict=False))], size)
        flaw = draw(st.none() | st.sampled_from(Flaw))
        rows.append(replace(row, unfinished=[texts[: draw(st.integers(0, 1))]], flaws=[flaw]))
    return size, draw(st.none() | st.integers(1, 7)), rows


def said(opinion, row, size):
    """The probabilities of the vocabulary, of the row's own answers, and of all other answers."""
    shares, end = np.exp(opinion.logits[row], dtype=float), size + len(opinion.slots[row])
    return shares[:size], shares[size:end], shares[end:].sum()


def evened(known, top):
    """What `top` should leave: the others share their sum. Of equal shares the first are kept."""
    dropped = sorted(range(len(known)), key=lambda column: -known[column])[top or len(known) :]
    return [
        np.mean([known[other] for other in dropped]) if column in dropped else share
        for column, share in enumerate(known)
    ]


@given(rows_of_a_cell())
def test_a_cell_gives_back_each_row_whatever_its_neighbours(case):
    size, top, rows = case
    table = pa.concat_tables(row.to_table(size, top) for row in rows)
    found = Opinion.from_table(table, size)
    assert table.schema == COLUMNS
    for at, row in enumerate(rows):
        known, own, rest = said(row, 0, size)
        wanted = [*evened(known, top), *own, rest]
        np.testing.assert_allclose(np.hstack(said(found, at, size)), wanted, rtol=1e-5)
        assert found.slots[at] == row.slots[0]
        assert (found.listed is not None and found.listed[at]) == (row.listed is not None)
        assert list(found.unfinished[at] if found.unfinished else []) == row.unfinished[0]
        assert (found.flaws[at] if found.flaws else None) == row.flaws[0]


@given(rows_of_a_cell(), st.data())
def test_mixed_rows_are_written_together_as_they_are_apart_and_taken_in_any_order(case, data):
    size, top, rows = case
    mixed = Opinion.from_table(pa.concat_tables(row.to_table(size) for row in rows), size)
    order = data.draw(st.lists(st.integers(0, len(rows) - 1), min_size=1))
    apart = pa.concat_tables(rows[at].to_table(size, top) for at in order)
    assert mixed.take(np.array(order)).to_table(size, top).to_pylist() == apart.to_pylist()


def test_the_columns_by_hand():
    head = Opinion(np.log([[0.1, 0.5, 0.2, 0.2]]), [["owl"]])
    listing = Opinion.of_lists([[("a", log(0.5)), ("b", log(0.25))], []], 3)
    table = pa.concat_tables([head.to_table(3, top=1), listing.to_table(3, top=1)])
    columns = table.to_pydict()
    assert columns["logits"] == [[np.float16(log(0.5))], None, None]
    assert columns["kept_columns"] == [[1], None, None]
    assert columns["answers"] == [["owl"], ["a", "b"], []]
    assert np.exp(np.hstack(columns["log_probs"])) == pytest.approx([0.2, 0.5, 0.25])
    assert np.exp(columns["rest"]) == pytest.approx([0.3, 0.25, 1])
    wanted = [[0.15, 0.5, 0.15, 0.2, 0, 0], [0, 0, 0, 0.5, 0.25, 0.25], [0, 0, 0, 0, 0, 1]]
    np.testing.assert_allclose(np.exp(Opinion.from_table(table, 3).logits), wanted, rtol=1e-3)


def upgraded(folder, rows, size, proposed=("x", "y"), **notes):
    """`rows` follow a training row, in the columns that formats 1 and 2 had."""
    types = {name: COLUMNS.field(name).type for name in COLUMNS.names}
    types |= {"kept_logits": types["logits"], "rest_logit": pa.float32()}
    ids, rows = list(map(str, range(len(rows) + 1))), [{}, *rows]
    columns = {
        "id": ids,
        "split": ["train"] + ["test"] * (len(rows) - 1),
        **{name: [0.5] * len(rows) for name in ("expected_score", "top_score")},
        "top_answer": ["x"] * len(rows),
    }
    old = {
        name: pa.array([row.get(name) for row in rows], types[name])
        for name in sorted({name for row in rows for name in row})
    }
    answers = list("abcdef"[:size])
    write_table(folder / "cell", pa.table(columns | old), answers=answers, **notes)
    proposals = [[{"text": text + row} for text in proposed] for row in ids]
    write_table(folder / "features", pa.table({"id": ids[::-1], "proposals": proposals[::-1]}))
    table, found = read_cell(folder / "cell", folder / "features")
    assert table.select(list(columns)).to_pydict() == columns
    assert set(table.select(COLUMNS.names).to_pylist()[0].values()) == {None}
    assert found == {"answers": answers, "scoring": "official", "options": "sum"}
    return Opinion.from_table(table[1:], size)


@given(st.integers(1, 6), st.sampled_from([0, 2]), st.none() | st.integers(1, 7), st.data())
def test_an_older_heads_cell_keeps_its_probabilities(tmp_path_factory, size, slots, top, data):
    """Its logits were not normalised, and the last ones were those of the features' proposals."""
    line = st.lists(st.floats(-5, 5, width=16), min_size=size + slots, max_size=size + slots)
    logits = np.array(data.draw(st.lists(line, min_size=1, max_size=3)))
    logits[0, size + 1 :] = -np.inf  # A proposal that the vocabulary has.
    rows = [{"logits": own.astype(np.float16)} for own in logits]
    for row, own in zip(rows if top else [], logits, strict=False):
        order = np.argsort(-own[:size], kind="stable")
        kept, dropped = [*sorted(order[:top]), *range(size, size + slots)], own[order[top:]]
        row["kept_columns"], row["kept_logits"] = kept, row.pop("logits")[kept]
        row["rest_logit"] = log(np.exp(dropped).mean()) if len(dropped) else -np.inf
    found = upgraded(tmp_path_factory.mktemp("cell"), rows, size, top_logits=top)
    for at, shares in enumerate(softmax(logits, axis=1)):
        wanted = [*evened(shares[:size], top), *shares[size:]]
        np.testing.assert_allclose(np.exp(found.logits[at]), wanted, **ROUNDING)
        assert found.slots[at] == [f"x{at + 1}", f"y{at + 1}"][:slots]


def test_an_older_generative_cell_keeps_its_lists(tmp_path):
    rows = [
        {"answers": ["red", "red and"], "log_probs": np.log([0.5, 0.1]), "unfinished": ["red and"]},
        {"answers": ["no"], "log_probs": [0.0]},
    ]
    found = upgraded(tmp_path, rows, 0, listed=True, top_logits=2)
    np.testing.assert_allclose(np.exp(found.logits), [[0.5, 0.1, 0.4], [1, 0, 0]], rtol=1e-6)
    assert found.slots == [["red", "red and"], ["no"]]
    assert found.unfinished == [["red and"], ()]


@pytest.mark.parametrize("top", [None, 1])
def test_an_older_cell_may_mix_options_with_open_questions(tmp_path, top):
    logits = np.log([1, 4, 1, 2, 2]).astype(np.float16)
    cut = {"kept_columns": [1, 3, 4], "kept_logits": logits[[1, 3, 4]], "rest_logit": 0.0}
    options = {"answers": ["p", "q"], "log_probs": np.log([0.25, 0.75])}
    rows = [options, cut if top else {"logits": logits}, options]
    found = upgraded(tmp_path, rows, 3, listed=True, top_logits=top)
    listed, dense = [0, 0, 0, 0.25, 0.75, 0], [0.1, 0.4, 0.1, 0.2, 0.2, 0]
    np.testing.assert_allclose(np.exp(found.logits), [listed, dense, listed], rtol=2e-3)
    assert found.slots == [["p", "q"], ["x2", "y2"], ["p", "q"]]
    assert found.listed.tolist() == [True, False, True]
