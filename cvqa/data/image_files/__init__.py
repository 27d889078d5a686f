"""Finding the image that a row names, and checking that it can be read."""
