"""The chapters of a continual project's report, each with its tables and figures."""
