"""Stored steps, and the ways to draw a batch from them."""
