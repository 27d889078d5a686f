"""The paper's analyses, from the cached tables. No backbone is ever loaded."""
