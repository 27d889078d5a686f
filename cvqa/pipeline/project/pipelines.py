"""A project's dvc.yaml: which pipeline it holds, and replacing it with this release's."""

import io
from pathlib import Path
from typing import Any, Literal

from ruamel.yaml import YAML

from cvqa.core.errors import CvqaError
from cvqa.pipeline.project.sections import read_yaml
from cvqa.pipeline.project.stages import COMMAND
from cvqa.pipeline.project.tools import git
from cvqa.storage import layout
from cvqa.storage.files import write_text

PipelineName = Literal["continual", "choice"]

DVC_FILE = Path("dvc.yaml")
TEMPLATES = Path(__file__).parents[1] / "templates"
PIPELINES: dict[PipelineName, Path] = {
    "continual": TEMPLATES / "continual.yaml",
    "choice": TEMPLATES / "choice.yaml",
}


def blocks_used(pipeline: PipelineName) -> set[str]:
    """The blocks of params.yaml that its stages read."""
    stages = [stage.get("do", stage) for stage in read_yaml(PIPELINES[pipeline])["stages"].values()]
    return {"compute", *(key.partition(".")[0] for s in stages for key in s.get("params", []))}


def pipeline_of(path: Path) -> PipelineName:
    commands = map(_command, read_yaml(path).get("stages", {}).values())
    return "choice" if any(f"{COMMAND} choice/" in command for command in commands) else "continual"


def is_frozen(stage: str) -> bool:
    return bool(read_yaml(DVC_FILE)["stages"].get(stage, {}).get("frozen"))


def check_replaceable(path: Path) -> None:
    """Edits to cvqa's own stages are about to go, so Git must hold them."""
    if path.read_bytes() in (template.read_bytes() for template in PIPELINES.values()):
        return
    if git(path.parent, "status", "--porcelain", "--ignored", "--", path.name) != "":
        raise CvqaError(f"{path} has changes that would be lost. Commit it first.")


def write_pipeline(path: Path, pipeline: PipelineName) -> None:
    """What the user added is kept: stages, metrics, plots and any other part."""
    yaml, text = YAML(), io.StringIO()
    yaml.indent(sequence=4, offset=2)
    document, old = yaml.load(PIPELINES[pipeline]), yaml.load(path) if path.exists() else {}
    if (path.parent / f"{layout.SOURCES}.dvc").exists():  # So that DVC versions and checks it out.
        document["stages"]["inputs"].insert(1, "deps", [layout.SOURCES.as_posix()])
    for name, stage in old.pop("stages", {}).items():
        if COMMAND not in _command(stage):
            document["stages"].setdefault(name, stage)
    for key, part in old.items():
        if key not in ("metrics", "plots"):
            document[key] = part
            continue
        ours = [
            _named(entry) for file in PIPELINES.values() for entry in read_yaml(file).get(key, [])
        ]
        if own := [entry for entry in part if _named(entry) not in ours]:
            document.setdefault(key, []).extend(own)
    yaml.dump(document, text)
    write_text(path, text.getvalue())


def _named(entry: str | dict[str, Any]) -> str:
    return entry if isinstance(entry, str) else next(iter(entry))


def _command(stage: dict[str, Any]) -> str:
    return str(stage.get("do", stage).get("cmd", ""))
