"""How well confidence tells right answers from wrong ones."""

from cvqa.metrics.columns import Floats
from cvqa.report.drawing import BLUE, ORANGE, UNIT_BINS, Chart, panels, reliability_diagrams
from cvqa.report.evidence import RIGHT, Evidence
from cvqa.report.parts import Chapter
from cvqa.report.table import CALIBRATED_ECE, RAW_ECE, Cell, Table, number

_CALIBRATED = "cvqa, calibrated"


def chapter(evidence: Evidence) -> Chapter:
    reliability = reliability_diagrams(_confidences(evidence))
    return Chapter("Confidence", [reliability, _right_and_wrong(evidence), _measures(evidence)])


def _right_and_wrong(evidence: Evidence) -> Chart:
    _, *shown = _confidences(evidence).items()  # All but the oracle.
    figure, row = panels(len(shown), 8 / len(shown), 2.6, sharey=True)
    for axes, (name, (confidence, score)) in zip(row, shown, strict=True):
        right, wrong = confidence[score >= RIGHT], confidence[score < RIGHT]
        axes.hist(right, UNIT_BINS, histtype="stepfilled", color=BLUE, alpha=0.45, label="Right")
        axes.hist(wrong, UNIT_BINS, histtype="step", color=ORANGE, linewidth=1.8, label="Wrong")
        axes.set(title=name, xlabel="Confidence", xlim=(0, 1))
    row[0].set_ylabel("Questions")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside right center")
    caption = f"The confidence of right answers (a score of {RIGHT} or more) and wrong ones."
    return Chart("confidence", caption, figure)


def _measures(evidence: Evidence) -> Table:
    found = evidence.metrics["confidence"]
    final = CALIBRATED_ECE if evidence.params.aggregate.calibrate else RAW_ECE
    values: dict[str, Cell] = {
        RAW_ECE: number(found["ece_before_calibrator"], "ece"),
        final: number(evidence.metrics["ece"], "ece"),
        "ECE of a perfectly calibrated model on these rows": number(
            found["ece_if_calibrated"], "ece"
        ),
        "Brier score": number(found["brier"], "probability"),
        "Area under risk against coverage (%)": number(found["risk_coverage_area"]),
    }
    for risk, coverage in found["coverage_at_risk"].items():
        values[f"Coverage at {risk}% risk (%)"] = number(coverage)
    for cost, reliability in found.get("effective_reliability", {}).items():
        values[f"Effective reliability at cost {cost} (%)"] = number(reliability)
    caption = (
        "ECE is pooled over tasks, in 10 bins, against the soft score. Coverage at a risk is "
        "the most that any threshold reaches on the test rows: a description, not a promise. "
        "Effective reliability uses thresholds chosen on held-out rows."
    )
    return Table("confidence", "Confidence", caption, ["Measure", "Value"], list(values.items()))


def _confidences(evidence: Evidence) -> dict[str, tuple[Floats, Floats]]:
    columns = {
        "Oracle routing, raw": ("oracle_probability", "oracle_score"),
        "Hard routing, raw": ("hard_probability", "hard_score"),
        "cvqa, raw": ("probability", "score"),
        _CALIBRATED: ("confidence", "score"),
    }
    if not evidence.params.aggregate.calibrate:
        del columns[_CALIBRATED]
    return {name: (evidence.column(c), evidence.column(s)) for name, (c, s) in columns.items()}
