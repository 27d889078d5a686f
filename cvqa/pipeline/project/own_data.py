"""The user's data: versioning a copy in the project, and guarding data that lies outside it."""

import os
import shutil
from pathlib import Path

from cvqa.choice.data_params import choice_source_paths
from cvqa.core.errors import CvqaError
from cvqa.data.params import source_paths
from cvqa.pipeline.project.inputs import stage_inputs
from cvqa.pipeline.project.lock import read_lock
from cvqa.pipeline.project.params import Params
from cvqa.pipeline.project.pipelines import is_frozen
from cvqa.pipeline.project.sections import PARAMS_FILE, read_yaml
from cvqa.pipeline.project.tools import git
from cvqa.storage import layout
from cvqa.storage.files import atomic, read_record


def data_files(params: Params) -> list[Path]:
    if params.pipeline == "choice":
        return choice_source_paths(params.stream, params.choice_data)
    return source_paths(params.stream) + params.expert_files


def copy_data(files: list[Path], named: list[Path], project: Path) -> dict[Path, Path]:
    """Copy `files` as they lie to each other, and say where each of the `named` paths went."""
    if (target := project / layout.SOURCES).exists():
        raise CvqaError(f"{target} exists already. Choose another folder.")
    found = {path: path.parent.resolve() / path.name for path in (*files, *named)}
    root = Path(os.path.commonpath([path.parent for path in found.values()]))
    with atomic(target) as scratch:
        for path in filter(Path.is_file, files):
            copy = scratch / found[path].relative_to(root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    return {path: target / found[path].relative_to(root) for path in named}


def check_old_commit(params: Params) -> None:
    """At an old commit, refuse to take today's files outside the project for that commit's."""
    # An experiment detaches HEAD too, and is meant to run on today's files.
    if "DVC_EXP_BASELINE_REV" in os.environ or git(Path(), "branch", "--show-current") != "":
        return
    script = "stream" if params.pipeline == "continual" else "choice/questions"
    stage = script.removeprefix("choice/")
    locked, now = read_lock().get(stage), read_yaml(PARAMS_FILE)
    if not locked or any(now.get(block) != values for block, values in locked.params.items()):
        return
    files = data_files(params)
    unversioned = [
        path
        for path in files
        if path.is_absolute() or not path.parent.resolve().is_relative_to(Path.cwd())
    ]
    if not unversioned or is_frozen(stage):
        return
    then = locked.find(layout.INPUTS / f"{script}.json")
    if then and read_record(then)["files"] != stage_inputs(params)[script]["files"]:
        raise CvqaError(
            f"the data has changed since this commit, and {unversioned[0]} lies outside the "
            "project, where Git and DVC do not version it. `dvc checkout` gives this commit's "
            f"results, and after it `dvc freeze {stage}` lets you rerun from this commit's rows. "
            "To learn today's data instead, make a branch with `git switch --create NAME`."
        )
