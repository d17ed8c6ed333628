"""Imports Keras and TensorFlow with the garbage collector paused.

Nearly every object that they make stays alive, so collecting among them only slows the import.
"""

import gc

_was_collecting = gc.isenabled()
gc.disable()
try:
    import keras  # noqa: F401
finally:
    if _was_collecting:
        gc.enable()
