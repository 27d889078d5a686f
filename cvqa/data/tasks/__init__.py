"""Dividing questions into tasks, and each task into splits."""
