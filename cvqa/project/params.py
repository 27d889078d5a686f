"""All of params.yaml."""

from pydantic import Field

from cvqa.backbones.params import BackboneParams, ComputeParams, FeatureParams
from cvqa.data.params import StreamParams
from cvqa.experts.params import ExpertParams, TableParams
from cvqa.project.sections import PARAMS_FILE, read_yaml, validate
from cvqa.report.params import ReportParams
from cvqa.routing.params import AbstainParams, AggregateParams, RouterParams
from cvqa.section import Section
from cvqa.studies.params import StudyParams


class Params(Section):
    stream: StreamParams = Field(StreamParams(), description="The data, and the tasks in it")
    backbone: BackboneParams = Field(BackboneParams(), description="The frozen model")
    features: FeatureParams = Field(FeatureParams(), description="What is cached for each question")
    expert: ExpertParams = Field(ExpertParams(), description="Each task's LoRA adapter and head")
    tables: TableParams = Field(TableParams(), description="Each expert's answers to each task")
    router: RouterParams = Field(RouterParams(), description="Which experts to ask")
    aggregate: AggregateParams = Field(AggregateParams(), description="How to pool their answers")
    abstain: AbstainParams = Field(AbstainParams(), description="When to withhold an answer")
    studies: StudyParams = Field(StudyParams(), description="The paper's analyses, from the tables")
    report: ReportParams = Field(ReportParams(), description="What the report shows")
    compute: ComputeParams = Field(ComputeParams(), description="Where the work runs")


def read_params() -> Params:
    return validate(Params, read_yaml(PARAMS_FILE))
