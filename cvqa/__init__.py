"""Continual visual question answering with confidence that can be trusted."""

from cvqa.errors import CvqaError

__all__ = ["CvqaError"]
