"""What the report holds, in the order in which it is read."""

from collections.abc import Iterator

from cvqa.analysis.comparison.sweeps import arrange
from cvqa.report import (
    comparison_charts,
    comparison_tables,
    long_tail,
    record,
    result_charts,
    result_tables,
    study_charts,
    study_tables,
)
from cvqa.report.evidence import Evidence
from cvqa.report.examples import find_examples
from cvqa.report.parts import Part, Section


def find_sections(evidence: Evidence) -> list[Section]:
    sections = [
        Section("Accuracy", list(_accuracy(evidence))),
        Section("Baselines", list(_baselines(evidence))),
        Section("Long tail", list(_long_tail(evidence))),
        Section("Confidence", list(_confidence(evidence))),
        Section("Routing", list(_routing(evidence))),
        Section("Withholding answers", list(_withholding(evidence))),
        Section("Studies", list(_studies(evidence))),
        Section("Examples", examples=find_examples(evidence)),
        Section("Record", list(_record(evidence))),
    ]
    return [section for section in sections if section.parts or section.examples]


def _accuracy(evidence: Evidence) -> Iterator[Part]:
    yield Part(result_tables.methods(evidence))
    yield Part(chart=result_charts.matrix(evidence))
    yield Part(result_tables.matrix(evidence), folded=True)
    yield Part(result_tables.tasks(evidence))


def _baselines(evidence: Evidence) -> Iterator[Part]:
    details, params = evidence.comparison, evidence.params
    if not (spending := details.our_spending):
        return
    groups = arrange({name: found.run for name, found in details.baselines.items()})
    yield Part(comparison_tables.comparison(details, groups.plain, evidence.size))
    yield Part(chart=comparison_charts.comparison(details, [*groups.plain, *groups.variants]))
    yield Part(comparison_tables.tasks(details), folded=True)
    yield Part(comparison_tables.calibration(details, evidence.calibration_rows), folded=True)
    if groups.variants:
        yield Part(comparison_tables.variants(details, groups.variants))
    for sweep in groups.sweeps:
        yield Part(comparison_tables.sweep(details, sweep))
        yield Part(chart=comparison_charts.sweep(details, sweep))
    yield Part(comparison_tables.cost(details, spending, params.expert.head, params.router.buffer))


def _long_tail(evidence: Evidence) -> Iterator[Part]:
    yield Part(long_tail.accuracy(evidence.comparison))
    yield Part(chart=long_tail.distribution(evidence.comparison))
    yield Part(long_tail.tasks(evidence.comparison), folded=True)


def _confidence(evidence: Evidence) -> Iterator[Part]:
    yield Part(chart=result_charts.reliability(evidence))
    yield Part(chart=result_charts.right_and_wrong(evidence))
    yield Part(result_tables.confidence(evidence))


def _routing(evidence: Evidence) -> Iterator[Part]:
    if len(evidence.tasks) > 1:
        yield Part(chart=result_charts.router_weights(evidence))
        yield Part(chart=result_charts.routes(evidence))


def _withholding(evidence: Evidence) -> Iterator[Part]:
    yield Part(chart=result_charts.risk_coverage(evidence))
    if table := result_tables.abstention(evidence):
        yield Part(table)


def _studies(evidence: Evidence) -> Iterator[Part]:
    results, tasks = evidence.studies, evidence.tasks
    if results.claims:
        yield Part(study_tables.claims(results.claims))
    for name, study in results.comparisons.items():
        yield Part(study_tables.levels(name, study))
        if study.swept:
            yield Part(chart=study_charts.sweep(name, study))
        yield Part(study_tables.differences(name, study), folded=True)
    if overlap := results.overlap:
        yield Part(study_tables.non_native(overlap))
        yield Part(chart=study_charts.competence(overlap, tasks))
        yield Part(study_tables.competence(overlap, tasks), folded=True)
        yield Part(chart=study_charts.shared_answers(overlap, tasks))
        yield Part(study_tables.shared_answers(overlap, tasks), folded=True)
    if (settings := study_tables.settings(results)).rows:
        yield Part(settings, folded=True)


def _record(evidence: Evidence) -> Iterator[Part]:
    yield Part(record.data(evidence))
    yield Part(record.versions(evidence))
    yield Part(record.parameters(evidence), folded=True)
