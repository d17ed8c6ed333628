"""Keras models that learn by their own `train_step`."""
