"""A project's dvc.yaml: writing this release's, and running the files in stages/."""

import importlib.util
import io
from contextlib import chdir
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from cvqa.core.errors import CvqaError
from cvqa.pipeline.sections import read_values, read_yaml
from cvqa.storage import layout
from cvqa.storage.files import write_text
from cvqa.storage.fingerprint import TEMPLATE

DVC_FILE = Path("dvc.yaml")
# Under the name dvc.yaml, DVC would take it for a second pipeline of the checkout.
PIPELINE = Path(__file__).with_name("templates") / "stages.yaml"
COMMAND = "-m cvqa.stage"


def is_frozen(stage: str) -> bool:
    return bool(read_yaml(DVC_FILE)["stages"].get(stage, {}).get("frozen"))


def write_pipeline(path: Path) -> None:
    """What the user added is kept: stages, metrics, plots and any other part."""
    yaml, text = YAML(), io.StringIO()
    yaml.indent(sequence=4, offset=2)
    document, old = yaml.load(PIPELINE), yaml.load(path) if path.exists() else {}
    if (path.parent / f"{layout.SOURCES}.dvc").exists():  # So that DVC versions and checks it out.
        document["stages"]["inputs"].insert(1, "deps", [layout.SOURCES.as_posix()])
    for name, stage in old.pop("stages", {}).items():
        if COMMAND not in _command(stage):
            document["stages"].setdefault(name, stage)
    for key, part in old.items():
        if key not in ("metrics", "plots"):
            document[key] = part
            continue
        ours = {*map(_named, document[key]), layout.CHOICE_METRICS.as_posix()}
        if own := [entry for entry in part if _named(entry) not in ours]:
            document.setdefault(key, []).extend(own)
    yaml.dump(document, text)
    write_text(path, text.getvalue())


def _named(entry: str | dict[str, Any]) -> str:
    return entry if isinstance(entry, str) else next(iter(entry))


def _command(stage: dict[str, Any]) -> str:
    return str(stage.get("do", stage).get("cmd", ""))


def stage_files() -> dict[str, Path]:
    folder = TEMPLATE / "stages"
    paths = sorted(folder.glob("[!_]*.py"))
    return {path.stem: path for path in paths}


def run_stage(name: str, *arguments: str) -> None:
    """Run a stage on the project in the working directory."""
    if name not in (files := stage_files()):
        raise CvqaError(f"there is no stage {name!r}. The stages are: {', '.join(files)}.")
    spec = importlib.util.spec_from_file_location(f"stages.{name}", files[name])
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.main(*arguments)


def run_pipeline(project: Path, first: str = "inputs", last: str | None = None) -> None:
    """Run a span of dvc.yaml in this process, all of it and without DVC: for benchmarks."""
    with chdir(project):
        stages = read_yaml(Path("dvc.yaml"))["stages"]
        names = list(stages)
        for name in names[names.index(first) : names.index(last or names[-1]) + 1]:
            stage = stages[name]
            script = stage.get("do", stage)["cmd"].partition(COMMAND)[2].split()[0]
            if listed := stage.get("foreach"):
                for item in reduce(getitem, listed.strip("${}").split("."), read_values()):
                    run_stage(script, item)
            else:
                run_stage(script)
