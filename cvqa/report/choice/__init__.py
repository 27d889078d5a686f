"""The report of a multiple-choice project."""
