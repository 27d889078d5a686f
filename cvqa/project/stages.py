"""Finding and running the files in stages/."""

import importlib.util
from pathlib import Path

from cvqa.errors import CvqaError

_PACKAGE = Path(__file__).parents[1]

TEMPLATE = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parent
"""Holds dvc.yaml and stages/: the checkout itself, or their copy inside an installed wheel.

Projects keep no copy of the stages, which would go stale when cvqa is upgraded.
"""


def stage_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted((TEMPLATE / "stages").glob("*.py"))}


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
