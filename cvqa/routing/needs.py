"""Saying, before anything is trained, how many held-out images a risk needs."""

import math
from collections.abc import Sequence

from cvqa.routing.abstention import images_needed, images_usually_needed
from cvqa.routing.params import AbstainParams, RouterParams

_EXAMPLE_RISKS = (0.05, 0.1, 0.2)


def describe_needs(
    held_out: Sequence[tuple[int, int]],
    reserved_share: float,
    router: RouterParams,
    abstain: AbstainParams,
) -> str:
    """`held_out` has each task's numbers of validation questions and of their images."""
    have = expected_images(held_out, reserved_share, router.calibration_rows)
    opening = f"About {have:,} held-out images can certify an error rate."
    if (risk := abstain.risk) is None:
        usual = [f"{images_usually_needed(r, abstain.delta):,} for {r:g}" for r in _EXAMPLE_RISKS]
        return f"{opening} abstain.risk takes about {', '.join(usual)}."
    least, likely = images_needed(risk, abstain.delta), images_usually_needed(risk, abstain.delta)
    needs = (
        f"{opening} abstain.risk: {risk:g} takes {least:,} if every answer is right, and about "
        f"{likely:,} if {50 * risk:g}% are wrong."
    )
    if have >= likely:
        return needs
    return (
        f"{needs} With too few, the model abstains on everything. Add images, raise "
        "stream.val_share or router.buffer, or set abstain.threshold, which has no guarantee."
    )


def expected_images(held_out: Sequence[tuple[int, int]], reserved_share: float, memory: int) -> int:
    """Those with a row in the last step's uniform sample of reserved rows."""
    earlier = reserved_share * sum(rows for rows, _ in held_out[:-1])
    missed = 1 - min(1, memory / earlier) if earlier else 0
    found = sum(images * (1 - missed ** (rows / images)) for rows, images in held_out if images)
    return math.floor(reserved_share * found)
