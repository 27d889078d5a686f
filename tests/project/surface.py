"""What programs can be written against. `python tests/project/surface.py` prints it as JSON.

released.json holds this for every release. Entries are added to it, and never taken away.
"""

import inspect
import json
import pkgutil
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import typer.main
from ruamel.yaml import YAML

import cvqa
import cvqa.metrics
from cvqa.cli.main import app

# Of cvqa.metrics, these are not documented for users.
_INTERNAL = {"answers", "bootstrap", "closeness", "columns", "params", "rules", "spelling"}


def commands():
    return {
        name: [option for parameter in command.params for option in parameter.opts]
        for name, command in typer.main.get_command(app).commands.items()
    }


def arguments(value):
    return list(inspect.signature(value).parameters) if inspect.isfunction(value) else []


def python_names():
    metrics = {module.name for module in pkgutil.iter_modules(cvqa.metrics.__path__)} - _INTERNAL
    found = {f"cvqa.{name}": getattr(cvqa, name) for name in cvqa.__all__}
    found["cvqa.studies.results.Results"] = import_module("cvqa.studies.results").Results
    for path in (*(f"metrics.{name}" for name in metrics), "baselines.method", "baselines.batch"):
        for name, value in vars(import_module(f"cvqa.{path}")).items():
            if name[0] != "_" and getattr(value, "__module__", "") == f"cvqa.{path}":
                found[f"cvqa.{path}.{name}"] = value
    for path, kind in list(found.items()):
        if inspect.isclass(kind):
            members = {**getattr(kind, "__annotations__", {}), **vars(kind)}
            own = [name for name in members if not name.startswith(("_", "model_"))]
            found |= {f"{path}.{name}": members[name] for name in own}
    return {path: arguments(value) for path, value in sorted(found.items())}


def flatten(values, prefix=""):
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def new_params(*options):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "cvqa", "init", folder, *options]
        subprocess.run(command, check=True, capture_output=True)
        return dict(flatten(YAML(typ="safe").load(Path(folder, "params.yaml"))))


if __name__ == "__main__":
    params = new_params("--set", "pipeline=choice") | new_params()
    print(
        json.dumps({"commands": commands(), "python": python_names(), "params": params}, indent=1)
    )
