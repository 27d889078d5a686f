"""Where things are kept, and how: atomic files, Parquet, the store and a project's layout."""
