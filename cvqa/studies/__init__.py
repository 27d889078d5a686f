"""Keeps a released import path working. The studies are in `cvqa.analysis.studies`."""
