"""Training on all tasks at once: not continual, and so the bound that the others aim for."""

from cvqa.baselines.method import Method


class Joint(Method):
    all_at_once = True
