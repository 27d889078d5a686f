"""Small parts that every layer uses: errors, hashes, progress, units and typed settings."""
