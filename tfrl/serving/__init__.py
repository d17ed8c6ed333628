"""Exporting a policy, and serving it."""
