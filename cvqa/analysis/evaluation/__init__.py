"""Answering held-out rows from the tables at every step, and summing that up."""
