"""The DVC project: its parameters, its files and what its stages depend on."""
