"""Fine-tuning on each task in turn, with nothing against forgetting."""

from cvqa.baselines.method import Method


class Naive(Method):
    pass
