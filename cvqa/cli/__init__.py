"""Commands that only parse and print."""
