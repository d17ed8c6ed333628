"""Collecting experience, and the compiled loop under `fit`."""
