"""Spaces, the bridge to Gymnasium, and environments written in TensorFlow."""
