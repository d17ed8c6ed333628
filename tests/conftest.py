import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# As in the commands, so that this process and its children round alike.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
# The tests' networks are tiny, and run side by side.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Tracing makes many objects, and each full collection walks all of TensorFlow.
gc.set_threshold(50_000)
