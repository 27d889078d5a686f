"""Positive and negative cues for each option, and how far they can be relied on."""
