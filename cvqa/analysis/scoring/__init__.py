"""Scoring a result file that any model wrote."""
