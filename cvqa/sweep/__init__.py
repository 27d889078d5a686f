"""A grid of seeds, task orders, methods and settings, run as DVC experiments, and its tables."""
