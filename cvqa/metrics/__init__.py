"""Pure functions on answers and arrays."""
