"""What is measured from a run's tables: evaluation, studies, comparisons and result files."""
