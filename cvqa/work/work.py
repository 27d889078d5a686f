"""Work that any process can take up, given the project as its working directory."""

from cvqa.project.workbench import Workbench


class Work:
    """Its jobs are methods that leave their results in the store, and can safely be repeated."""

    def __init__(self, revision: str) -> None:
        self.revision, self.bench = revision, Workbench(revision)
