"""What all figures share: the style, heat maps, and files whose bytes never vary."""

import io
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

# Okabe and Ito's colours. Series also differ in marker, dash or fill, so they survive grey print.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#666666"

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
    values: ArrayLike, tasks: Sequence[str], *, rows: str, columns: str, scale: str
) -> Figure:
    """`values` is (tasks, tasks), at least 0, and NaN where a cell stays blank."""
    grid, count = np.asarray(values, dtype=np.float64), len(tasks)
    side = min(2.2 + 0.3 * count, 9)
    figure, [axes] = panels(1, side + 0.9, side - 0.2)
    top = max(np.nanmax(grid), 1)
    mesh = axes.pcolormesh(np.ma.masked_invalid(grid), cmap="cividis", vmin=0, vmax=top)
    figure.colorbar(mesh, label=scale, shrink=0.8).ax.spines[:].set_visible(False)
    centres, labels = np.arange(count) + 0.5, [shortened(task) for task in tasks]
    size = min(9, max(400 / count, 3))
    slant = 45 if count <= _MOST_ANNOTATED else 90
    axes.set_xticks(
        centres, labels, rotation=slant, ha="right", va="center", rotation_mode="anchor", size=size
    )
    axes.set_yticks(centres, labels, size=size)
    axes.set(xlabel=columns, ylabel=rows, ylim=(count, 0))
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


def shortened(label: str, longest: int = _LONGEST_LABEL) -> str:
    """Cut in the middle, since long ids often differ only at the end."""
    half = longest // 2
    return label if len(label) <= longest else f"{label[: half - 1]}…{label[-half:]}"
