"""An answer that the untrained backbone generated."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Proposal:
    text: str
    first_token: int
    rest_log_prob: float
    """Log-probability of everything after the first token, the end mark included."""
