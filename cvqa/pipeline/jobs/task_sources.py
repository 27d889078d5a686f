"""Where the stages get a task's parts: computed from the user's files, or from its archive."""

from typing import TYPE_CHECKING

from cvqa.core.errors import CvqaError
from cvqa.storage import layout
from cvqa.storage.archive import Archive, retirement_notes
from cvqa.storage.files import copy
from cvqa.storage.parquet import read_notes, read_table

if TYPE_CHECKING:  # A stage that only keeps an expert should not wait for torch.
    from cvqa.backbones.shards import TaskStates
    from cvqa.backbones.workbench import Workbench


class TaskSource:
    """A live task. Each `restore` says whether it put a finished part in the workspace."""

    def __init__(self, name: str) -> None:
        self.name = name

    def restore_features(self, backbone: str, question_encoder: str) -> bool:
        return False

    def restore_expert(self) -> bool:
        return False

    def restore_cell(self, expert: str, expert_digest: str) -> bool:
        return False

    def states(self, bench: "Workbench") -> "TaskStates":
        return bench.cache.states(*self._rows(), self.name)

    def unencoded_images(self, bench: "Workbench") -> list[str]:
        """The image of each row whose states must still be computed."""
        images, questions = self._rows()
        shards = bench.cache.missing_shards(images, questions)
        return [images[row] for rows in shards.values() for row in rows]

    def _rows(self) -> tuple[list[str], list[str]]:
        rows = read_table(layout.task_file(self.name), ["image", "question"])
        return rows["image"].to_pylist(), rows["question"].to_pylist()


class RetiredSource(TaskSource):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._archive = Archive(name)

    def restore_features(self, backbone: str, question_encoder: str) -> bool:
        for kept, path, revision in (
            (self._archive.features, layout.features_file(self.name), backbone),
            (self._archive.embeddings, layout.embeddings_file(self.name), question_encoder),
        ):
            if (made_by := read_notes(kept)["revision"]) != revision:
                raise CvqaError(
                    f"{kept} comes from revision {made_by} of its model, not {revision}. Pin that."
                )
            copy(kept, path)
        return True

    def restore_expert(self) -> bool:
        copy(self._archive.expert, layout.EXPERTS / self.name)
        return True

    def restore_cell(self, expert: str, expert_digest: str) -> bool:
        kept = self._archive.cell(expert)
        if found := kept.exists() and read_notes(kept)["expert"] == expert_digest:
            copy(kept, layout.cell_file(expert, self.name))
        return found

    def states(self, bench: "Workbench") -> "TaskStates":
        from cvqa.pipeline.retirement.states import read_states

        return read_states(self._archive, self._rows()[0], bench)

    def unencoded_images(self, bench: "Workbench") -> list[str]:
        return []


def task_source(name: str) -> TaskSource:
    return RetiredSource(name) if retirement_notes(name) else TaskSource(name)
