"""Retiring a task: keeping what later steps need of it, so that its source data can go."""
