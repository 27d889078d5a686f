import numpy as np
import pytest
from matplotlib.figure import Figure

from cvqa.report import drawing
from cvqa.report.chapters import confidence, routing


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("CVQA_CACHE", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture
def saved(monkeypatch):
    """Each figure that is saved, with its extent in inches."""
    figures, save = [], Figure.savefig

    def spy(figure, *arguments, **options):
        save(figure, *arguments, **options)
        figures.append((figure, figure.get_tightbbox()))

    monkeypatch.setattr(Figure, "savefig", spy)
    return figures


def heat_map(values=((5,),), labels=("a",), scale="Accuracy (%)"):
    figure = drawing.heat_map(values, labels, rows="Rows", columns="Columns", scale=scale)
    return drawing.Chart("", "", figure)


@pytest.mark.parametrize("label", [r"$\nonsense{$", "сеть"])  # As mathtext, the first would raise.
def test_figures_hold_no_date_and_take_labels_literally(label, monkeypatch, store, caplog):
    found = []
    for day in (1, 2):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(day * 86400))
        monkeypatch.setenv("CVQA_CACHE", str(store / str(day)))
        found.append(heat_map(labels=[label]).render(["pdf", "png"]).files)
    assert set(found[0]) == {"svg", "pdf", "png"}
    assert found[0] == found[1]
    assert b"/FontFile2" in found[0]["pdf"]  # An embedded TrueType font.
    assert "findfont" not in caplog.text


def test_a_figure_is_drawn_again_only_if_it_changed_or_was_damaged(saved, store):
    first = heat_map().render([])
    assert heat_map(np.array([[5]])).render(["svg"]) == first
    assert len(saved) == 1
    [entry] = store.rglob("*.parquet")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert heat_map().render([]) == first
    others = heat_map([[6]]), heat_map(labels=["b"]), heat_map(scale="Answers")
    assert all(chart.render([]) != first for chart in others)
    assert "png" in heat_map().render(["png"]).files


@pytest.mark.parametrize("count", [1, 3, 20])
def test_fixed_margins_hold_long_labels_and_large_counts(count, saved):
    labels = [f"WWW_a_long_name_of_task_{task}" for task in range(count)]
    heights = np.full(20, 10 ** min(count, 6) - 1)
    heat_map(np.full((count, count), heights[0]), labels).render([])
    drawing.reliability_diagrams({labels[0]: ([0.5], [1])}).render([])
    drawing.Chart("", "", routing._draw_weights({"Weight": heights})).render([])
    drawing.Chart("", "", confidence._draw_right_and_wrong({"cvqa": [heights] * 2})).render([])
    assert len(saved) == 4
    for figure, extent in saved:
        assert (extent.min >= 0).all()
        assert (extent.max <= figure.get_size_inches()).all()
