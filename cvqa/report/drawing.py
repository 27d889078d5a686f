"""What all figures share: the style, common kinds, and files whose bytes never vary."""

import io
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from cvqa.core.escaping import one_line
from cvqa.metrics.calibration import expected_calibration_error, reliability_bins
from cvqa.metrics.columns import rounded

# Okabe and Ito's colours. Series also differ in marker, dash or fill, so they survive grey print.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#666666"
UNIT_BINS = np.linspace(0, 1, 21).tolist()
"""The edges of a histogram of values between 0 and 1."""

_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlepad": 10,
    "axes.titlesize": 10,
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


@dataclass(frozen=True)
class Chart:
    name: str
    """The stem of its files."""
    caption: str
    figure: Figure

    @property
    def least_width(self) -> int:
        """In CSS pixels. Any narrower, and its text is too small to read."""
        return round(0.75 * 96 * self.figure.get_figwidth())

    def render(self, formats: Iterable[str]) -> dict[str, bytes]:
        """SVG, which the page needs, and the other formats."""
        files = {}
        for suffix in dict.fromkeys(("svg", *formats)):
            file = io.BytesIO()
            self.figure.savefig(file, format=suffix, metadata=_NO_DATES.get(suffix))
            files[suffix] = file.getvalue()
            # Laying out costs more than drawing, and once is enough.
            self.figure.set_layout_engine(None)
        return files


def style() -> AbstractContextManager[None]:
    """Figures must be drawn and rendered inside this, which also shuts out any matplotlibrc."""
    return matplotlib.style.context(["default", _STYLE])


def panels(count: int, width: float, height: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    """A row of axes, each about this many inches."""
    figure = Figure((count * width, height), layout="constrained")
    return figure, list(figure.subplots(1, count, squeeze=False, **shared)[0])


def heat_map(
    values: ArrayLike,
    down: Sequence[str],
    *,
    across: Sequence[str] = (),
    rows: str,
    columns: str,
    scale: str,
) -> Figure:
    """`values` is at least 0, and NaN where a cell stays blank. `across` is `down` unless given."""
    grid, across = np.asarray(values, dtype=np.float64), across or down
    height, width = (min(2.2 + 0.3 * length, 9) for length in grid.shape)
    figure, [axes] = panels(1, width + 0.9, height - 0.2)
    top = max(np.nanmax(grid), 1)
    mesh = axes.pcolormesh(np.ma.masked_invalid(grid), cmap="cividis", vmin=0, vmax=top)
    figure.colorbar(mesh, label=scale, shrink=0.8).ax.spines[:].set_visible(False)
    centres = np.arange(count := max(grid.shape)) + 0.5
    size = min(9, max(400 / count, 3))
    slant = {"rotation": 45 if count <= _MOST_ANNOTATED else 90, "ha": "right", "va": "center"}
    turn: dict[str, Any] = {} if all(map(str.isdecimal, across)) else slant
    axes.set_xticks(
        centres[: len(across)], map(shortened, across), rotation_mode="anchor", size=size, **turn
    )
    axes.set_yticks(centres[: len(down)], map(shortened, down), size=size)
    axes.set(xlabel=columns, ylabel=rows, ylim=(len(down), 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if count <= _MOST_ANNOTATED:
        for row, column in np.argwhere(~np.isnan(grid)):
            value = grid[row, column]
            ink = "black" if value > top / 2 else "white"
            place = centres[column], centres[row]
            axes.text(
                *place, f"{value:.0f}", color=ink, size=8, ha="center", va="center", in_layout=False
            )
    return figure


def reliability_diagrams(pairs: Mapping[str, tuple[ArrayLike, ArrayLike]]) -> Chart:
    """A panel for each named pair of confidences and scores."""
    figure, row = panels(len(pairs), 2.5, 2.8, sharey=True)
    for axes, (name, pair) in zip(row, pairs.items(), strict=True):
        bins = [found for found in reliability_bins(*pair) if found["count"]]
        x, y, count = np.array([(b["confidence"], b["score"], b["count"]) for b in bins]).T
        axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
        axes.plot(x, y, color=BLUE, linewidth=1)
        axes.scatter(x, y, 4 + 400 * count / count.sum(), color=BLUE, clip_on=False)
        ece = rounded(expected_calibration_error(*pair))  # As in the tables, to the last digit.
        title = f"{shortened(name)}\nECE {ece:.3f}"
        axes.set(title=title, xlabel="Confidence", xlim=(0, 1), ylim=(0, 1))
    row[0].set_ylabel("Mean score")
    caption = (
        "Reliability. A calibrated model lies on the diagonal; below it, the model is too sure. "
        "A dot grows with the number of questions in its bin."
    )
    return Chart("reliability", caption, figure)


def shortened(label: str, longest: int = _LONGEST_LABEL) -> str:
    """Cut in the middle, since long ids often differ only at the end."""
    label, half = one_line(label), longest // 2
    return label if len(label) <= longest else f"{label[: half - 1]}…{label[-half:]}"
