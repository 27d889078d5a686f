"""Seconds from one changed lambda to its result, through `dvc repro` and through `open_run`.

    python benchmarks/quick_loop.py PROJECT --release CHECKOUT --release-project ITS_PROJECT

Each project is finished, and is edited. With a checkout of another release and a project that it
made, the two take turns.
"""

import os
import random
import re
import time
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import typer
from markdown_table import markdown
from timing.repro import repro

import cvqa


def timed_edit(project: Path, code: Path | None, entropy: float) -> pd.Series:
    text = (path := project / "params.yaml").read_text()
    path.write_text(re.sub(r"(?m)^(  entropy: )\S+", rf"\g<1>{entropy}", text))
    with patch.dict(os.environ, {"PYTHONPATH": str(code.resolve())} if code else {}):
        seconds = pd.Series(repro(project))
    return seconds.groupby(lambda stage: stage.partition("@")[0], sort=False).sum()


def main(
    project: Path, release: Path | None = None, release_project: Path | None = None, rounds: int = 3
) -> None:
    sides = {"This code": (project, None)} | (
        {"The release": (release_project, release)} if release_project else {}
    )
    stages: dict[str, list[pd.Series]] = {side: [] for side in sides}
    in_process, run = [], cvqa.open_run(project)
    for _ in range(rounds):
        entropy = round(
            random.uniform(0.05, 0.3), 6
        )  # New to DVC's cache of runs, and to the store.
        started = time.perf_counter()
        found = run.evaluate({"router.entropy": entropy}).metrics
        in_process.append(time.perf_counter() - started)
        for side, (folder, code) in sides.items():
            stages[side].append(timed_edit(folder, code, entropy))
        pd.testing.assert_frame_equal(found, cvqa.open_run(project).metrics)
    table = pd.DataFrame({side: pd.DataFrame(own).median() for side, own in stages.items()})
    table.loc["Whole"] = [pd.DataFrame(own).sum(axis=1).median() for own in stages.values()]
    print(markdown(table.round(1)))
    print("open_run, the first with its imports:", *(f"{seconds:.1f}" for seconds in in_process))


if __name__ == "__main__":
    typer.run(main)
