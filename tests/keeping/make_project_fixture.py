"""Write format_N.tar.xz, a tiny trained project that every later cvqa must keep whole.

From the repository's root: `python -m tests.keeping.make_project_fixture CHECKOUT`, where CHECKOUT
holds the release that is to train it. Once a format has been released its file is never made again:
a later release of the same format gets a further one, whose name ends with the second argument.

The project has learned `exist` and `color`. `exist` is retired and its sources are gone, and the
file of `count` is ready to be appended. An ending in `_cogr` makes CoGR-MoE's project instead.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.jobs.support import SOURCES, write_sources

SETTINGS = [
    f"stream={{data: {SOURCES}, tasks: [exist, color]}}",
    "router={buffer: 20, min_steps: 20}",
]
LEFT_OUT = {".git", "cache", "tmp", "figures", "index.html"}


def train(project: Path, checkout: Path, *, cogr: bool) -> None:
    env = {**os.environ, "PYTHONPATH": str(checkout), "CVQA_CACHE": str(project.parent / "store")}

    def run(*command: str) -> None:
        subprocess.run([sys.executable, "-m", *command], cwd=project, env=env, check=True)

    project.mkdir()
    if cogr:
        run("cvqa", "init", ".", "--preset", "smoke", "--preset", "cogr", "--set=mixture.hidden=8")
    else:
        write_sources(project)
        run("cvqa", "init", ".", "--preset", "smoke", *(f"--set={own}" for own in SETTINGS))
        run("cvqa", "retire", "exist")
        shutil.rmtree(project / "source/exist")
    run("dvc", "repro")


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if Path(member.name).name in LEFT_OUT:
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(checkout: str, ending: str = "") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        train(project, Path(checkout).resolve(), cogr=ending.endswith("_cogr"))
        version = json.loads((project / "data/model/model.json").read_bytes())["format_version"]
        path = Path(__file__).with_name(f"format_{version}{ending}.tar.xz")
        with tarfile.open(path, "x:xz") as packed:
            packed.add(project, ".", filter=anonymous)


if __name__ == "__main__":
    main(*sys.argv[1:])
