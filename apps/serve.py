"""Serve the newest version of an exported agent over TensorFlow Serving's REST API.

python -m apps.serve --model_base_path=DIR --model_name=NAME [--rest_api_port=8501]
"""

import os
import signal
import sys

# oneDNN keeps kernels for every batch size that it meets. TensorFlow reads this as it loads.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

from apps import _flags, _program
from tfrl.runs.settings import DeviceSettings
from tfrl.runtime import devices
from tfrl.serving.server import ServerConfig, serve


def main(_: list[str]) -> None:
    config = ServerConfig(**_flags.given(ServerConfig))
    devices.take(DeviceSettings(**_flags.given(DeviceSettings)).device)
    # The server passes a signal on once it has drained. Being told to stop is no failure.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: sys.exit(0))
    serve(config, report=_program.say)


if __name__ == "__main__":
    _flags.define(ServerConfig, DeviceSettings)
    _program.run(main)
