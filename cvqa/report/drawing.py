"""What all figures share: the style, common kinds, and files whose bytes never vary.

Matplotlib takes longer than all the rest of a report. So a figure's files are kept in the store,
and the library is imported only inside the functions that draw.
"""

import atexit
import io
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from pydantic_core import to_json

from cvqa.core.escaping import one_line
from cvqa.metrics.calibration import expected_calibration_error, reliability_bins
from cvqa.metrics.columns import rounded
from cvqa.storage import kinds
from cvqa.storage.fingerprint import package_digest

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours. Series also differ in marker, dash or fill, so they survive grey print.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#666666"
UNIT_BINS = np.linspace(0, 1, 21)
"""The edges of a histogram of values between 0 and 1."""

_STYLE = {
    "axes.formatter.limits": (-5, 9),  # Counts are written out, with no 1e6 above the axis.
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlepad": 10,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # Left to itself, a title measures every tick at every draw.
    "font.size": 9,
    "legend.frameon": False,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "savefig.dpi": 200,
    "svg.hashsalt": "cvqa",
    "text.parse_math": False,  # A $ in a label is a dollar sign.
}
_NO_DATES: dict[str, dict[str, Any]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_MOST_ANNOTATED, _LONGEST_LABEL = 14, 20
_DIGIT, _AXIS, _EDGE = 0.08, 0.34, 0.15  # Inches: a digit; ticks and an axis's name; the paper's.
_Data = ParamSpec("_Data")


@dataclass(frozen=True)
class FigureFiles:
    files: dict[str, bytes]
    """By suffix."""
    least_width: int
    """In CSS pixels. Any narrower, and its text is too small to read."""


@dataclass(frozen=True)
class Chart:
    name: str
    """The stem of its files."""
    caption: str
    draw: "partial[Figure]"
    """From a function that is `deferred`."""

    def render(self, formats: Iterable[str]) -> FigureFiles:
        """SVG, which the page needs, and the other formats."""
        suffixes, draw = sorted({"svg", *formats}), self.draw
        code = package_digest(), draw.func.__module__, draw.func.__name__
        data = to_json([draw.args, draw.keywords], fallback=lambda array: array.tolist())
        entry = kinds.FIGURES.entry(code, data.decode(), suffixes)
        [found] = entry.table(lambda: self._saved(suffixes, plain=data.isascii())).to_pylist()
        return FigureFiles({suffix: found[suffix] for suffix in suffixes}, found["least_width"])

    def _saved(self, suffixes: Sequence[str], *, plain: bool) -> pa.Table:
        import matplotlib.style

        font = {"font.family": _plain_font()} if plain else {}
        with matplotlib.style.context(["default", _STYLE, font]):  # It shuts out any matplotlibrc.
            figure = self.draw()
            row: dict[str, object] = {"least_width": round(0.75 * 96 * figure.get_figwidth())}
            for suffix in suffixes:
                figure.savefig(file := io.BytesIO(), format=suffix, metadata=_NO_DATES.get(suffix))
                row[suffix] = file.getvalue()
                # Laying out costs more than drawing, and once is enough.
                figure.set_layout_engine(None)
        return pa.Table.from_pylist([row])


@cache
def _plain_font() -> str:
    """The default font without the tables that shape other scripts than Latin.

    Each PDF would parse them anew to embed its letters, which takes as long as drawing it.
    """
    from fontTools.ttLib import TTFont
    from matplotlib import font_manager, get_data_path

    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
    source, path = Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), Path(folder, "plain.ttf")
    with TTFont(source, lazy=True, recalcTimestamp=False) as font:
        for table in {"GDEF", "GPOS", "GSUB", "MATH"}.intersection(font.keys()):
            del font[table]
        font.save(path)
    entry = font_manager.FontEntry(fname=str(path), name="cvqa plain", size="scalable")
    font_manager.fontManager.ttflist.append(entry)
    return entry.name


def deferred(draw: Callable[_Data, "Figure"]) -> Callable[_Data, "partial[Figure]"]:
    """Put off drawing until a chart's files are missing. Only the arguments may shape a figure."""
    return wraps(draw)(lambda *data, **named: partial(draw, *data, **named))


def panels(count: int, width: float, height: float, **shared: Any) -> tuple["Figure", list["Axes"]]:
    """A row of axes, each about this many inches, whose margins follow the text around them."""
    from matplotlib.figure import Figure

    figure = Figure((count * width, height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, **shared)[0])


def fixed_panels(
    count: int, width: float, height: float, *, digits: float, top: float = 0.1, right: float = 0
) -> tuple["Figure", list["Axes"]]:
    """Far quicker, for panels that share a y axis whose ticks have at most this many digits.

    `top` and `right` are inches for titles and a legend.
    """
    from matplotlib.figure import Figure

    figure, left = Figure((count * width, height)), _AXIS + _DIGIT * digits
    step = (count * width - left - right + _EDGE) / count
    bottom = _AXIS + 0.12
    size = step - 2 * _EDGE, height - bottom - top
    row = [_place(figure, left + place * step, bottom, *size) for place in range(count)]
    for axes in row:  # A name that places itself measures every tick at every draw.
        axes.xaxis.set_label_coords(0.5, (0.18 - bottom) / size[1])
        axes.yaxis.set_label_coords((0.18 - left) / size[0], 0.5)
    for axes in row[1:]:
        axes.sharey(row[0])
        axes.tick_params(labelleft=False)
    return figure, row


def _place(figure: "Figure", left: float, bottom: float, width: float, height: float) -> "Axes":
    across, down = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / down, width / across, height / down))


@deferred
def heat_map(
    values: ArrayLike,
    down: Sequence[str],
    *,
    across: Sequence[str] = (),
    rows: str,
    columns: str,
    scale: str,
) -> "Figure":
    """`values` is at least 0, and NaN where a cell stays blank. `across` is `down` unless given."""
    from matplotlib.figure import Figure

    grid = np.asarray(values, dtype=np.float64)
    down, across = ([shortened(label) for label in own] for own in (down, across or down))
    centres = np.arange(count := max(grid.shape)) + 0.5
    size, top = min(9, max(400 / count, 3)), max(np.nanmax(grid), 1)
    angle = 0 if all(map(str.isdecimal, across)) else 45 if count <= _MOST_ANNOTATED else 90
    reach, turn = _inches(across, size), np.radians(angle)
    left = _AXIS + max(_inches(down, size), reach * np.cos(turn) - _AXIS)
    bottom = _AXIS + reach * np.sin(turn) + size / 72 * np.cos(turn)
    height, width = (min(1.1 + 0.3 * length, 8) for length in grid.shape)
    bar = 0.45 + _DIGIT * max(len(f"{top:.0f}"), 3)
    figure = Figure((left + width + 0.2 + bar + 0.1, bottom + height + 0.1))
    axes = _place(figure, left, bottom, width, height)
    mesh = axes.pcolormesh(np.ma.masked_invalid(grid), cmap="cividis", vmin=0, vmax=top)
    key = _place(figure, left + width + 0.2, bottom + 0.1 * height, 0.15, 0.8 * height)
    figure.colorbar(mesh, key, label=scale).ax.spines[:].set_visible(False)
    # Plain texts, since each tick would bring three lines and two texts of its own.
    axes.set_ylim(len(down), 0)
    axes.set_axis_off()
    below, beside = axes.get_xaxis_transform(), axes.get_yaxis_transform()
    slant = {"rotation": angle, "ha": "right", "va": "center", "rotation_mode": "anchor"}
    pose: dict[str, Any] = slant if angle else {"ha": "center", "va": "top"}
    for centre, label in zip(centres, across, strict=False):
        axes.text(centre, -0.07 / height, label, size=size, transform=below, **pose)
    for centre, label in zip(centres, down, strict=False):
        axes.text(
            -0.05 / width, centre, label, size=size, transform=beside, ha="right", va="center"
        )
    axes.text(
        0.5, (0.05 - bottom) / height, columns, transform=axes.transAxes, ha="center", va="bottom"
    )
    axes.text((0.05 - left) / width, 0.5, rows, transform=axes.transAxes, va="center", rotation=90)
    if count <= _MOST_ANNOTATED:
        for row, column in np.argwhere(~np.isnan(grid)):
            value = grid[row, column]
            ink = "black" if value > top / 2 else "white"
            place = centres[column], centres[row]
            axes.text(*place, f"{value:.0f}", color=ink, size=8, ha="center", va="center")
    return figure


def _inches(labels: Sequence[str], size: float) -> float:
    """The width of the widest."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(size=size)
    return max(text_to_path.get_text_width_height_descent(t, font, False)[0] for t in labels) / 72


def reliability_diagrams(pairs: Mapping[str, tuple[ArrayLike, ArrayLike]]) -> Chart:
    """A panel for each named pair of confidences and scores."""
    diagrams = []
    for name, pair in pairs.items():
        ece = rounded(expected_calibration_error(*pair))  # As in the tables, to the last digit.
        bins = [
            (b["confidence"], b["score"], b["count"]) for b in reliability_bins(*pair) if b["count"]
        ]
        diagrams.append((f"{shortened(name)}\nECE {ece:.3f}", bins))
    caption = (
        "Reliability. A calibrated model lies on the diagonal; below it, the model is too sure. "
        "A dot grows with the number of questions in its bin."
    )
    return Chart("reliability", caption, _draw_reliability(diagrams))


@deferred
def _draw_reliability(diagrams: Sequence[tuple[str, Any]]) -> "Figure":
    figure, row = fixed_panels(len(diagrams), 2.5, 2.8, digits=2.5, top=0.47)
    for axes, (title, bins) in zip(row, diagrams, strict=True):
        x, y, count = np.array(bins).T
        axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
        axes.plot(x, y, color=BLUE, linewidth=1)
        axes.scatter(x, y, 4 + 400 * count / count.sum(), color=BLUE, clip_on=False)
        axes.set(title=title, xlabel="Confidence", xlim=(0, 1), ylim=(0, 1))
    row[0].set_ylabel("Mean score")
    return figure


def shortened(label: str, longest: int = _LONGEST_LABEL) -> str:
    """Cut in the middle, since long ids often differ only at the end."""
    label, half = one_line(label), longest // 2
    return label if len(label) <= longest else f"{label[: half - 1]}…{label[-half:]}"
