"""Keep one task's expert, or train it if its rows or settings have changed."""

from cvqa.pipeline.experts import provide_expert
from cvqa.pipeline.project import Project


def main(task: str) -> None:
    provide_expert(Project(), task)
