"""Environments in TensorFlow or JAX, which compile together with the agent."""
