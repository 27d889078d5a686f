"""From a deployed model's traffic to its next tasks, and the test of the model that results."""
