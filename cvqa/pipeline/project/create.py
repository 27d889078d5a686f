"""Making a Git and DVC project outside the checkout, and updating one."""

import shutil
from contextlib import chdir
from pathlib import Path
from typing import Any

from cvqa.backbones.sources import is_folder
from cvqa.choice.data_params import choice_source_paths
from cvqa.core.errors import CvqaError
from cvqa.core.section import validate
from cvqa.data.params import StreamParams, as_paths, source_paths
from cvqa.data.survey import find_tasks
from cvqa.pipeline.project.own_data import copy_data, data_files
from cvqa.pipeline.project.params import Params
from cvqa.pipeline.project.params_file import editing, update_params, updated_params, write_params
from cvqa.pipeline.project.pipelines import (
    DVC_FILE,
    PIPELINES,
    check_replaceable,
    pipeline_of,
    write_pipeline,
)
from cvqa.pipeline.project.presets import merge, resolve
from cvqa.pipeline.project.sections import PARAMS_FILE, read_yaml
from cvqa.pipeline.project.stages import TEMPLATE
from cvqa.pipeline.project.suitability import check_backbone
from cvqa.pipeline.project.tools import dvc, git
from cvqa.pipeline.retirement.settings import check_retired
from cvqa.pipeline.retirement.spares import restore_archives
from cvqa.storage import layout
from cvqa.storage.files import copy, is_free

COPIED = (".dvcignore", ".dvc/config", ".dvc/.gitignore")
WORKFLOW = ".github/workflows/dvc-diff.yml"
_WORKFLOW_SOURCE = Path(__file__).parents[1] / "templates" / "dvc-diff.yml"
_PATH_KEYS = (
    ("stream", "data"),
    ("stream", "images"),
    ("stream", "corrections"),
    ("stream", "image_map"),
    ("expert", "answer_list"),
    ("cues", "file"),
)


def create_project(folder: Path, overlay: dict[str, Any], *, with_data: bool = False) -> Params:
    """Paths in `overlay` are relative to the working directory. Nothing is overwritten.

    `with_data` copies the data into the project, where DVC versions it.
    """
    if not shutil.which("git"):
        raise CvqaError("DVC needs Git, which is not installed.")
    written = [str(DVC_FILE), *COPIED, WORKFLOW, str(PARAMS_FILE)]
    if taken := [name for name in written if (folder / name).exists()]:
        raise CvqaError(f"{folder} already holds {taken[0]}. Choose another folder.")
    if taken := [name for name in _outputs() if not is_free(folder / name)]:
        raise CvqaError(
            f"{folder} already holds {taken[0]}, which `dvc repro` would replace. Move that, or "
            "choose another folder."
        )
    # A key's own default is what a params.yaml that predates it meant.
    recipe = resolve(["default"], [])
    if overlay.get("pipeline", "continual") != "continual":
        recipe = {"backbone": recipe["backbone"]}
    merge(recipe, overlay)
    overlay = recipe
    check_backbone(params := validate(Params, overlay))
    values = params.model_dump()
    if params.pipeline == "choice":
        choice_source_paths(params.stream, params.choice_data)  # A mistyped path shows now.
    else:
        values["stream"]["tasks"] = _tasks(params.stream)
    copies = _copy_data(params, values, folder) if with_data else {}
    for block, key in (*_data_paths(values), *_model_paths(values)):
        block[key] = seen_from(folder, block[key], copies)
    params = validate(Params, values)

    for name in COPIED:
        copy(TEMPLATE / name, folder / name)
    copy(_WORKFLOW_SOURCE, folder / WORKFLOW)
    write_params(folder / PARAMS_FILE, params)
    if new := not (folder / ".git").exists():
        git(folder, "init", "--initial-branch=main", check=True)
    if copies:
        dvc(folder, "add", "--quiet", str(layout.SOURCES), outcome="the data is not versioned")
        written += [f"{layout.SOURCES}.dvc", str(layout.SOURCES.with_name(".gitignore"))]
    write_pipeline(folder / DVC_FILE, params.pipeline)
    if new:
        _commit(folder, written)
    return params


def update_project(folder: Path, overlay: dict[str, Any], *, upgrade: bool = False) -> None:
    """Change parameters. To `upgrade`, or for another pipeline, also write dvc.yaml anew."""
    with editing(folder):
        params, path = updated_params(folder / PARAMS_FILE, overlay), folder / DVC_FILE
        switched = path.exists() and pipeline_of(path) != params.pipeline
        if overlay:
            with chdir(folder):
                restore_archives(params.stream.retired)
                check_retired(params)
                check_backbone(params)
        if renew := upgrade or switched:
            check_replaceable(path)
        # A multiple-choice project needed no list of tasks, and still has that of the scenes.
        unlisted = params.stream.data and params.stream.tasks == StreamParams().tasks
        if switched and params.pipeline == "continual" and unlisted:
            with chdir(folder):
                merge(overlay, {"stream": {"tasks": find_tasks(params.stream)}})
        update_params(folder / PARAMS_FILE, overlay, complete=renew)
        if renew:
            write_pipeline(path, params.pipeline)


def _outputs() -> list[str]:
    """Of both pipelines, since a preset can switch between them."""
    stages = [stage for file in PIPELINES.values() for stage in read_yaml(file)["stages"].values()]
    outs = [out for stage in stages for out in stage.get("do", stage)["outs"]]
    names = (out if isinstance(out, str) else next(iter(out)) for out in outs)
    return [name.partition("/${")[0] for name in names]


def _data_paths(values: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    """Each block and key that can name files of data."""
    sets = values["choice_data"]["sets"].values()
    return [
        *((values[block], key) for block, key in _PATH_KEYS),
        *(
            (own, "answer_list")
            for own in values["expert_by_task"].values()
            if "answer_list" in own
        ),
        *((block, key) for block in sets for key in ("data", "images")),
    ]


def _model_paths(values: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    models = [
        (values["backbone"], "name"),
        (values["features"], "question_encoder"),
        (values["cues"], "encoder"),
    ]
    return [(block, key) for block, key in models if is_folder(block[key])]


def _copy_data(params: Params, values: dict[str, Any], folder: Path) -> dict[Path, Path]:
    if not (named := [path for block, key in _data_paths(values) for path in as_paths(block[key])]):
        raise CvqaError("--copy-data goes with --data.")
    return copy_data([*data_files(params), *named], named, folder)


def _tasks(stream: StreamParams) -> list[str]:
    if not stream.data:
        if absent := [task for task in stream.tasks if task not in StreamParams().tasks]:
            raise CvqaError(f"the generated scenes have no task {absent[0]}. Give --data.")
    elif "tasks" in stream.model_fields_set:
        source_paths(stream)  # A mistyped path shows now.
    else:
        return find_tasks(stream)
    return stream.tasks


def seen_from(project: Path, value: str | list[str] | None, copies: dict[Path, Path]) -> Any:
    """Relative inside the project; absolute outside, as experiments run in a temporary folder."""
    if not isinstance(value, str):
        return value and [seen_from(project, item, copies) for item in value]
    given = Path(value).expanduser()
    path, root = copies.get(given, given).resolve(), project.resolve()
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _commit(folder: Path, files: list[str]) -> None:
    """`dvc exp run` needs a first commit."""
    git(folder, "add", "--force", *files, check=True)
    known = git(folder, "var", "GIT_COMMITTER_IDENT")
    identity = [] if known else ["-c", "user.name=cvqa init", "-c", "user.email=cvqa@localhost"]
    git(folder, *identity, "commit", "--message", "Start a cvqa project", check=True)
