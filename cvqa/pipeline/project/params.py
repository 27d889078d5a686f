"""All of params.yaml."""

from typing import Self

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
    stream: StreamParams = Field(StreamParams(), description="The data, and the tasks in it")
    backbone: BackboneParams = Field(BackboneParams(), description="The frozen model")
    features: FeatureParams = Field(FeatureParams(), description="What is cached for each question")
    expert: ExpertParams = Field(ExpertParams(), description="Each task's LoRA adapter and head")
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

    @property
    def reported(self) -> ReportedParams:
        return ReportedParams(**{name: getattr(self, name) for name in ReportedParams.model_fields})

    @model_validator(mode="after")
    def _head_suits_backbone(self) -> Self:
        """Said here, before any long work. Other such backbones are refused by the head."""
        needs_layer = self.pipeline == "continual" and self.expert.head == "pretrained"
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
            raise ValueError("the study `prompts` needs cues.source to be endpoint or local")
        return self


def read_params() -> Params:
    if not PARAMS_FILE.exists():
        raise CvqaError(f"there is no {PARAMS_FILE} here. Run this in the project's own folder.")
    return validate(Params, read_values())
