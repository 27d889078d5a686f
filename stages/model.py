"""Gather all that prediction needs into one folder."""

from cvqa.project import layout


def main() -> None:
    layout.MODEL.mkdir(exist_ok=True)
