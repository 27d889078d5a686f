"""How many held-out images a risk needs, and which settings would give more of them."""

import math
from collections.abc import Mapping

from cvqa.routing.abstention import images_needed, images_usually_needed
from cvqa.routing.params import AbstainParams, RouterParams

_EXAMPLE_RISKS = (0.05, 0.1, 0.2)


def describe_needs(
    held_out: Mapping[str, tuple[int, int]],
    reserved_share: float,
    router: RouterParams,
    abstain: AbstainParams,
) -> str:
    """Before training. `held_out` has each task's numbers of validation questions and images."""
    have = expected_images(held_out, reserved_share, router.calibration_rows)
    risks = {task: risk for task in held_out if (risk := abstain.risk_of(task))}
    if not risks:
        usual = [f"{images_usually_needed(r, abstain.delta):,} for {r:g}" for r in _EXAMPLE_RISKS]
        return (
            f"About {sum(have.values()):,.0f} held-out images can certify an error rate. "
            f"abstain.risk takes about {', '.join(usual)}."
        )
    groups = [[task] for task in risks] if isinstance(abstain.risk, dict) else [list(risks)]
    sentences, short = [], False
    for tasks in groups:
        risk, images = risks[tasks[0]], round(sum(have[task] for task in tasks))
        whose = "" if len(tasks) == len(held_out) else f" of {', '.join(tasks)}"
        short |= images < (likely := images_usually_needed(risk, abstain.delta))
        sentences.append(
            f"About {images:,} held-out images{whose} can certify an error rate. A risk of "
            f"{risk:g} takes {images_needed(risk, abstain.delta):,} if every answer is right, and "
            f"about {likely:,} if {50 * risk:g}% are wrong."
        )
    if short and abstain.estimate:
        sentences.append("With too few, the threshold is an estimate with no guarantee.")
    elif short:
        earlier = reserved_share * sum(rows for rows, _ in [*held_out.values()][:-1])
        sentences += [
            "With too few, every answer is withheld, unless abstain.estimate: true takes a "
            "threshold with no guarantee.",
            _more_images(math.ceil(earlier), router, retired=False),
        ]
    return " ".join(sentences)


def advise_uncertified(
    estimate: float | None, earlier_rows: int, router: RouterParams, retired: bool
) -> str:
    """`earlier_rows` counts the reserved rows of all tasks but the last."""
    if estimate is None:
        return "No threshold keeps even those rows within it. Raise abstain.risk."
    return (
        f"abstain.estimate: true answers from a confidence of {estimate:g}, with no guarantee. "
        f"{_more_images(earlier_rows, router, retired)}"
    )


def _more_images(earlier_rows: int, router: RouterParams, retired: bool) -> str:
    """Only what would work: until the memory holds every reserved row, more rows add nothing."""
    if retired:
        return "A retired task fixes the settings that would hold out more images."
    if earlier_rows <= router.calibration_rows:
        return (
            "For a guarantee, give the validation split more images, or raise "
            "expert.reserved_share, which trains the experts again."
        )
    if not router.calibration_share:
        return "For a guarantee, raise router.calibration_share above 0."
    buffer = math.ceil(earlier_rows / router.calibration_share)
    return f"For a guarantee, router.buffer: {buffer} keeps all the held-out images."


def expected_images(
    held_out: Mapping[str, tuple[int, int]], reserved_share: float, memory: int
) -> dict[str, float]:
    """Each task's images with a row in the last step's uniform sample of reserved rows."""
    earlier = reserved_share * sum(rows for rows, _ in [*held_out.values()][:-1])
    missed = 1 - min(1, memory / earlier) if earlier else 0
    return {
        task: reserved_share * images * (1 - missed ** (rows / images)) if images else 0
        for task, (rows, images) in held_out.items()
    }
