"""How well confidence tells right answers from wrong ones, and what withholding answers gains."""

import numpy as np

from cvqa.metrics import selective
from cvqa.metrics.columns import Floats
from cvqa.report.drawing import BLUE, GREY, ORANGE, UNIT_BINS, Chart, panels, reliability_diagrams
from cvqa.report.evidence import RIGHT, Evidence
from cvqa.report.parts import Chapter, Part
from cvqa.report.table import CALIBRATED_ECE, RAW_ECE, Cell, Table, number, with_interval

_CURVE_POINTS = 300
_HARD, _RAW, _CALIBRATED = "Hard routing, raw", "cvqa, raw", "cvqa, calibrated"


def chapter(evidence: Evidence) -> Chapter:
    reliability = reliability_diagrams(_confidences(evidence))
    return Chapter("Confidence", [reliability, _right_and_wrong(evidence), _measures(evidence)])


def withholding_chapter(evidence: Evidence) -> Chapter:
    parts: list[Part] = [_risk_coverage(evidence)]
    if table := abstention(evidence):
        parts.append(table)
    return Chapter("Withholding answers", parts)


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


def _risk_coverage(evidence: Evidence) -> Chart:
    pairs, score = _confidences(evidence), evidence.column("score")
    styles = {_CALIBRATED: (BLUE, "-"), _RAW: (BLUE, "--"), _HARD: (ORANGE, "--")}
    curves = {name: (pairs[name], *style) for name, style in styles.items() if name in pairs}
    curves["cvqa, sorted by its true score"] = (score, score), GREY, ":"
    figure, [axes] = panels(1, 5, 3.4)
    points = np.unique(np.linspace(0, len(score) - 1, _CURVE_POINTS).round().astype(int))
    for name, (pair, colour, dash) in curves.items():
        coverage, risk = (100 * values[points] for values in selective.risk_coverage(*pair))
        axes.plot(coverage, risk, color=colour, linestyle=dash, label=name, clip_on=False)
    reached = evidence.metrics.get("abstention", {})
    if reached.get("risk") is not None:
        axes.plot(reached["coverage"], reached["risk"], "kD", label="As it abstains")
    axes.set(xlabel="Coverage (% answered)", ylabel="Risk (% error)", xlim=(0, 100), ylim=(0, None))
    figure.legend(loc="outside upper center", ncols=2)
    caption = "The error rate if only the most confident questions are answered."
    return Chart("risk_coverage", caption, figure)


def abstention(evidence: Evidence) -> Table | None:
    asked, threshold = evidence.params.abstain, evidence.threshold
    if not (reached := evidence.metrics.get("abstention")):
        return None
    values: dict[str, Cell] = {}
    least, notes = asked.threshold, []
    if least is not None:
        notes.append("The threshold was given, and comes with no guarantee.")
    elif asked.risk is not None and threshold is not None:
        values = {
            "Accepted error rate (%)": number(100 * asked.risk),
            "Chance that the guarantee fails (%)": number(100 * asked.delta),
            "Held-out questions": number(threshold.rows, "count"),
            "Held-out images": number(threshold.images, "count"),
        }
        if threshold.value is not None:  # It is on the certainty, which callers never see.
            least = evidence.calibrator.apply(np.array([threshold.value])).item()
        elif threshold.estimate is not None:
            values["Estimated threshold, with no guarantee"] = number(
                threshold.estimate, "probability"
            )
        notes.append(
            threshold.reason
            or "The threshold was chosen on held-out rows. Its guarantee assumes that new images "
            "are drawn like those, and independently."
        )
    if least is not None:
        values["Confidence needed for an answer"] = number(least, "probability")
    if asked.unfamiliar and (found := evidence.metrics.get("familiarity")):
        values["Test questions withheld as unfamiliar (%)"] = number(found["false_alarms"])
    values["Test questions answered (%)"] = number(reached["coverage"])
    values["Error rate among them (%)"] = with_interval(evidence.risk_of_answered())
    caption = " ".join([*notes, "The error rate has its 95% interval."])
    return Table("abstention", "Abstention", caption, ["Measure", "Value"], list(values.items()))


def _confidences(evidence: Evidence) -> dict[str, tuple[Floats, Floats]]:
    columns = {
        "Oracle routing, raw": ("oracle_probability", "oracle_score"),
        _HARD: ("hard_probability", "hard_score"),
        _RAW: ("probability", "score"),
        _CALIBRATED: ("confidence", "score"),
    }
    if not evidence.params.aggregate.calibrate:
        del columns[_CALIBRATED]
    return {name: (evidence.column(c), evidence.column(s)) for name, (c, s) in columns.items()}
