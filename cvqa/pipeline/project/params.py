"""All of params.yaml."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from cvqa.analysis.comparison.params import LongTailParams
from cvqa.analysis.studies.params import StudyParams
from cvqa.backbones.params import BackboneParams, FeatureParams
from cvqa.backbones.support import preset_model_type
from cvqa.baselines.params import BaselineParams
from cvqa.choice.cues.params import CueParams
from cvqa.choice.data_params import ChoiceDataParams
from cvqa.choice.params import ChoiceStudyParams, MixtureParams
from cvqa.core.errors import CvqaError
from cvqa.core.section import Section, validate
from cvqa.data.params import StreamParams
from cvqa.experts.params import ExpertParams, TableParams
from cvqa.pipeline.jobs.params import ComputeParams
from cvqa.pipeline.project.pipelines import PipelineName
from cvqa.pipeline.project.sections import PARAMS_FILE, read_values
from cvqa.report.params import ReportedParams, ReportParams
from cvqa.routing.params import AbstainParams, AggregateParams, RouterParams


class Params(Section):
    pipeline: PipelineName = Field(
        "continual", description="continual or choice; after changing it, run `cvqa upgrade`"
    )
    seed: int | None = Field(
        None, description="One seed for all training; null leaves each block its own"
    )
    stream: StreamParams = Field(StreamParams(), description="The data, and the tasks in it")
    backbone: BackboneParams = Field(BackboneParams(), description="The frozen model")
    features: FeatureParams = Field(FeatureParams(), description="What is cached for each question")
    expert: ExpertParams = Field(ExpertParams(), description="Each task's LoRA adapter and head")
    expert_by_task: dict[str, dict[str, Any]] = Field(
        {}, description="Keys of `expert` that differ for one task, such as `receipts: {epochs: 6}`"
    )
    tables: TableParams = Field(TableParams(), description="Each expert's answers to each task")
    router: RouterParams = Field(RouterParams(), description="Which experts to ask")
    aggregate: AggregateParams = Field(AggregateParams(), description="How to pool their answers")
    abstain: AbstainParams = Field(AbstainParams(), description="When to withhold an answer")
    studies: StudyParams = Field(StudyParams(), description="The paper's analyses, from the tables")
    baselines: BaselineParams = Field(BaselineParams(), description="Other methods to compare with")
    long_tail: LongTailParams = Field(LongTailParams(), description="Which answers count as rare")
    choice_data: ChoiceDataParams = Field(
        ChoiceDataParams(), description="The sets of multiple-choice questions"
    )
    cues: CueParams = Field(CueParams(), description="What to look for, for each option")
    mixture: MixtureParams = Field(MixtureParams(), description="CoGR-MoE's experts and router")
    choice_studies: ChoiceStudyParams = Field(
        ChoiceStudyParams(), description="CoGR-MoE's baselines and ablations"
    )
    report: ReportParams = Field(ReportParams(), description="What the report shows")
    compute: ComputeParams = Field(
        ComputeParams(), description="Where and how the work runs; changing it reruns nothing"
    )
    pins: dict[str, str] = Field(
        {}, description="The commit of each hub model whose revision is open; the first run sets it"
    )
    retrain: dict[str, str] = Field(
        {}, description="When `cvqa retrain` last asked for each task's expert"
    )

    @field_validator("pins", "retrain", mode="before")
    @classmethod
    def _emptied_map(cls, values: object) -> object:
        return {} if values is None else values

    @field_validator("expert_by_task", mode="before")
    @classmethod
    def _as_typed(cls, values: object) -> object:
        """YAML reads the task id 2024 as a number, and an emptied block as null."""
        if not isinstance(values, dict):
            return {} if values is None else values
        return {str(task): {} if own is None else own for task, own in values.items()}

    def for_task(self, task: str) -> Self:
        """With the task's own settings in `expert`."""
        values = self.expert.model_dump() | self.expert_by_task.get(task, {})
        own = validate(ExpertParams, values, f"expert_by_task.{task}")
        return self.model_copy(update={"expert": own})

    @property
    def expert_files(self) -> list[Path]:
        """The user's files that some expert's training reads."""
        own = (path for task in self.expert_by_task for path in self.for_task(task).expert.files)
        return [*self.expert.files, *own]

    @property
    def reported(self) -> ReportedParams:
        return ReportedParams(**{name: getattr(self, name) for name in ReportedParams.model_fields})

    @model_validator(mode="after")
    def _experts_share_their_tables(self) -> Self:
        shared, tasks = self.expert, self.stream.tasks
        for task in self.expert_by_task:
            if "tasks" in self.stream.model_fields_set and task not in tasks:
                raise ValueError(
                    f"expert_by_task names {task!r}, but the tasks are {', '.join(tasks)}"
                )
            own = self.for_task(task).expert
            if own.shared_by_tables != shared.shared_by_tables:
                raise ValueError(
                    f"expert_by_task.{task} changes what all experts must have in common: "
                    "reserved_share, whether they get proposals, and whether they are generative"
                )
        return self

    @model_validator(mode="after")
    def _abstention_names_tasks(self) -> Self:
        unknown = [task for task in self.abstain.named_tasks if task not in self.stream.tasks]
        if unknown and "tasks" in self.stream.model_fields_set:
            known = ", ".join(self.stream.tasks)
            raise ValueError(f"abstain names {unknown[0]!r}, but the tasks are {known}")
        return self

    @model_validator(mode="after")
    def _head_suits_backbone(self) -> Self:
        """Said here, before any long work. Other such backbones are refused by the head."""
        heads = [self.expert.head, *(own.get("head") for own in self.expert_by_task.values())]
        needs_layer = self.pipeline == "continual" and "pretrained" in heads
        if needs_layer and preset_model_type(self.backbone.name) in ("vilt", "flava"):
            raise ValueError(
                f"expert.head is pretrained, but {self.backbone.name} has no answer layer. "
                "Use the preset paper, paper-vilt or paper-flava"
            )
        return self

    @model_validator(mode="after")
    def _baselines_suit_the_backbone(self) -> Self:
        if self.pipeline == "continual" and self.expert.writes:
            self.baselines.check_generative()
        return self

    @model_validator(mode="after")
    def _nothing_relearns_a_retired_task(self) -> Self:
        if self.stream.retired and (self.baselines.methods or self.studies.chosen):
            raise ValueError(
                "baselines and studies learn every task again, which a retired task rules out. "
                "Empty baselines.methods and studies.run"
            )
        return self

    @model_validator(mode="after")
    def _choice_reads_every_row(self) -> Self:
        if self.stream.retired and self.pipeline == "choice":
            raise ValueError("the multiple-choice pipeline cannot learn from a retired task")
        return self

    @model_validator(mode="after")
    def _prompts_have_a_reader(self) -> Self:
        if not self.cues.model_written and "prompts" in self.choice_studies.chosen(False):
            raise ValueError("the study `prompts` needs cues.source to be endpoint")
        return self


def read_params(root: Path = Path()) -> Params:
    if not (path := root / PARAMS_FILE).exists():
        where = f"in {root}." if root.parts else "here. Run this in the project's own folder."
        raise CvqaError(f"there is no {PARAMS_FILE} {where}")
    return validate(Params, read_values(path))
