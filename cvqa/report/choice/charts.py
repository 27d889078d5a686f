"""The figures of a multiple-choice report."""

import pyarrow as pa

from cvqa.choice.summary import parts_by, selection
from cvqa.report.drawing import Chart, heat_map, reliability_diagrams
from cvqa.storage.parquet import column_matrix

_MOST_CATEGORIES, _MOST_PANELS = 40, 4


def experts_by_category(name: str, predictions: pa.Table) -> Chart:
    parts, experts = parts_by("category", predictions), len(predictions["gates"][0])
    largest = sorted(sorted(parts, key=lambda key: -len(parts[key]))[:_MOST_CATEGORIES])
    shares = [
        selection(column_matrix(parts[key]["chosen"]), experts).mean(0) * 100 for key in largest
    ]
    figure = heat_map(
        shares,
        largest,
        across=[str(number) for number in range(1, experts + 1)],
        rows="Category",
        columns="Expert",
        scale="Chosen for (% of questions)",
    )
    only = f" Only the {len(largest)} largest categories are shown." * (len(largest) < len(parts))
    return Chart(f"experts_{name}", f"Which experts run for each category of {name}.{only}", figure)


def reliability(predictions: pa.Table) -> Chart:
    parts = parts_by("set", predictions)
    shown = parts if len(parts) <= _MOST_PANELS else {"All sets": predictions}
    return reliability_diagrams(
        {name: (t["confidence"].to_numpy(), t["score"].to_numpy()) for name, t in shown.items()}
    )
