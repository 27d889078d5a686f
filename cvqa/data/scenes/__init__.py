"""Generated scenes of shapes with questions about them, for smoke runs and tests."""
