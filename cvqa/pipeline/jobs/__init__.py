"""The independent jobs of the long stages: what they cost, and where they run."""
