"""Continual methods that keep a single model, to compare the mixture of experts with."""
