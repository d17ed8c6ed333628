"""Keeping XLA's compiled programs on disk between processes."""
