"""The algorithms, one to a file."""
