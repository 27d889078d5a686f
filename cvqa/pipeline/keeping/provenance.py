"""What an expert is made from: its task's rows, its settings, and any request to retrain it."""

from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import pyarrow.compute as pc
from pydantic import Field

from cvqa.backbones.sources import Source
from cvqa.core.hashing import file_digest
from cvqa.data.rows import read_rule, read_task, rule_for_rows
from cvqa.pipeline.project.params import Params
from cvqa.storage import kinds
from cvqa.storage.files import JsonFile
from cvqa.storage.layout import expert_digest
from cvqa.storage.parquet import content_digest, read_table
from cvqa.storage.store import StoreEntry

RULE = "stream.scoring"
_LIBRARIES = ("cvqa", "numpy", "peft", "pillow", "torch", "transformers")
_CONTENTS = {"backbone": "the backbone's weights", "expert.answer_list": "its list of answers"}


class Provenance(JsonFile):
    """An expert's provenance.json. Only its first four fields decide whether it is retrained."""

    task: str
    rows: str | None
    """A hash of the training and validation rows. None if they could not be found out."""
    settings: dict[str, Any]
    request: str | None = None
    """When `cvqa retrain` asked for it."""
    versions: dict[str, int] = Field(default_factory=lambda: kinds.EXPERTS.versions)
    libraries: dict[str, str] = Field(default_factory=dict)
    files: str = ""
    """A hash of the expert's other files."""
    rule_is_default: bool = Field(False, exclude=True)
    """Of a wanted expert: whether its scoring rule is the one that `auto` chooses."""

    @property
    def entry(self) -> StoreEntry:
        """Settings at their defaults are left out, so that adding one changes no key."""
        defaults = _default_settings()
        chosen = {key: value for key, value in self.settings.items() if value != defaults[key]}
        return kinds.EXPERTS.entry(self.task, self.rows, chosen, self.request)

    @property
    def predates_rules(self) -> bool:
        return self.settings[RULE] is None

    def of_trained(self, folder: Path) -> Self:
        libraries = {name: version(name) for name in _LIBRARIES}
        return self.model_copy(update={"libraries": libraries, "files": expert_digest(folder)})

    def changes(self, wanted: Self) -> list[str]:
        """Why this expert cannot serve as the `wanted` one. Empty if it can."""
        reasons = []
        if wanted.request not in (None, self.request):
            reasons.append("`cvqa retrain` asked for it")
        if self.rows not in (None, wanted.rows):
            reasons.append("its training or validation rows changed")
        recorded = _default_settings() | self.settings
        if self.predates_rules:
            # The default rule corrects such an expert's scores, which is no reason to lose it.
            recorded[RULE] = wanted.settings[RULE] if wanted.rule_is_default else "official"
        for key, value in wanted.settings.items():
            if recorded[key] != value:
                plain = f"{key} changed from {recorded[key]} to {value}"
                reasons.append(f"{_CONTENTS[key]} changed" if key in _CONTENTS else plain)
        return reasons


def wanted_expert(
    task: str, rows: Path, backbone: Source, params: Params, request: str | None
) -> Provenance:
    params = params.for_task(task)
    answer_list = file_digest(params.expert.files[0]) if params.expert.files else None
    rule = read_rule(rows)
    return Provenance(
        task=task,
        rows=rows_digest(rows),
        settings=expert_settings(params, backbone.weights, answer_list, rule.name),
        request=request,
        rule_is_default=rule == rule_for_rows(read_table(rows, ["answers", "split"])),
    )


def rows_digest(path: Path) -> str:
    """Test rows and ids are left out, as training reads neither."""
    columns = ["image", "question", "answers", "split"]
    rows = read_task(path, columns).filter(pc.field("split") != "test")
    if "options" in rows.column_names and rows["options"].null_count == len(rows):
        rows = rows.select(columns)
    return content_digest(rows)


def expert_settings(
    params: Params, weights: str, answer_list: str | None, rule: str | None
) -> dict[str, Any]:
    """Files count by their contents, and not by where they lie."""
    # Training writes no answer, so their length is no reason to train again.
    backbone = params.backbone.model_dump(exclude={"name", "revision", "max_answer_tokens"})
    expert = params.expert.model_dump() | {"answer_list": answer_list}
    return {
        "backbone": weights,
        **{f"backbone.{key}": value for key, value in backbone.items()},
        **{f"expert.{key}": value for key, value in expert.items()},
        "features.proposals": params.features.proposals if params.expert.takes_proposals else 0,
        RULE: rule,
    }


def _default_settings() -> dict[str, Any]:
    return expert_settings(Params(), "", None, None)
