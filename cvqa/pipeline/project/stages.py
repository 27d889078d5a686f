"""Finding and running the files in stages/."""

import importlib.util
from contextlib import chdir
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.pipeline.project.sections import PARAMS_FILE, read_yaml

_PACKAGE = Path(__file__).parents[2]

TEMPLATE = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parent
"""Holds stages/ and DVC's settings: the checkout itself, or their copy inside an installed wheel.

Projects keep no copy of the stages, which would go stale when cvqa is upgraded.
"""

COMMAND = "-m cvqa.stage"


def stage_files() -> dict[str, Path]:
    folder = TEMPLATE / "stages"
    paths = sorted(folder.rglob("[!_]*.py"))
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}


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
                section, key = listed.strip("${}").split(".")
                for item in read_yaml(PARAMS_FILE)[section][key]:
                    run_stage(script, item)
            else:
                run_stage(script)
