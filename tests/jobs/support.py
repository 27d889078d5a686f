import pandas as pd

from cvqa.data.params import ScenesParams
from cvqa.data.scenes.generate import write_scenes

SOURCES = ["source/exist/exist.jsonl", "source/color/color.jsonl", "source/count/count.jsonl"]


def write_sources(project):
    """Each task has a file with no task column, and images of its own."""
    for seed, name in enumerate(SOURCES):
        path = project / name
        table = write_scenes(ScenesParams(images=30, size=32, seed=seed), path.parent)
        rows = pd.read_json(table, lines=True, dtype=False).query("task == @path.stem")
        rows.drop(columns=["task", "domain"]).to_json(path, orient="records", lines=True)
        table.unlink()
