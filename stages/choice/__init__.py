"""The stages of the multiple-choice pipeline."""
