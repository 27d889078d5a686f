"""The saved model, prediction from it, and its HTTP service."""
