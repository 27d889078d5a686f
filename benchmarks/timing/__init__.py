"""The parts of speed.py and whole_run.py."""
