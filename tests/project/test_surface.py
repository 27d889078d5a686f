"""A program written against a release keeps working."""

import json
from pathlib import Path

from cvqa.pipeline.params import Params
from tests.project.surface import commands, flatten, python_names

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())


def test_every_command_keeps_its_flags():
    now = commands()
    assert len(RELEASED["commands"]) >= 11
    lost = {name: set(flags) - set(now[name]) for name, flags in RELEASED["commands"].items()}
    assert not any(lost.values()), lost


def test_every_public_name_keeps_its_arguments_in_their_order():
    now = python_names()
    assert len(RELEASED["python"]) > 50
    kept = {name: now[name][: len(given)] for name, given in RELEASED["python"].items()}
    assert kept == RELEASED["python"]


def test_every_key_keeps_its_default():
    """An older params.yaml relies on them, and so do the keys of the store."""
    now = dict(flatten(Params().model_dump()))
    assert len(RELEASED["params"]) > 150
    assert {key: now[key] for key in RELEASED["params"]} == RELEASED["params"]
