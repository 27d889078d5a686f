"""The examples of docs/extending.md, as its reader would copy them."""

import re
import shlex
from pathlib import Path

from ruamel.yaml import YAML

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


def copy_files(folder):
    for text in blocks("python") + blocks("latex"):
        (folder / text.split()[1]).write_text(text, encoding="utf-8")


def settings():
    return YAML(typ="safe").load("".join(blocks("yaml")))


def command(start):
    [line] = [line for text in blocks("sh") for line in text.splitlines() if line.startswith(start)]
    return shlex.split(line)
