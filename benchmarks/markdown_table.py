"""How the benchmarks print a table."""

import pandas as pd


def markdown(table: pd.DataFrame) -> str:
    """With the index as its first column."""
    head = ["", *table.columns]
    lines = [head, ["---"] * len(head), *table.itertuples()]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
