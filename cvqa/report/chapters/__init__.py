"""The chapters of the report, each with its tables and figures."""
