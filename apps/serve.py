"""Serve the newest version of an exported agent over TensorFlow Serving's REST API.

python -m apps.serve --model_base_path=DIR --model_name=NAME [--rest_api_port=8501]
"""

import dataclasses
import os
import signal
import sys
from pathlib import Path
from typing import Any

from absl import flags

# oneDNN keeps kernels for every batch size that it meets. TensorFlow reads this as it loads.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

from apps._program import run, say
from tfrl.errors import InputError
from tfrl.runtime import devices
from tfrl.serving.server import ServerConfig, serve

flags.DEFINE_string("model_base_path", None, "The folder of numbered versions. Required.")
flags.DEFINE_string("model_name", ServerConfig.model_name, "The NAME in /v1/models/NAME.")
flags.DEFINE_string("host", ServerConfig.host, "The address to listen on; 0.0.0.0 for all.")
flags.DEFINE_integer("rest_api_port", ServerConfig.rest_api_port, "The port; 0 picks a free one.")
flags.DEFINE_integer(
    "rest_api_timeout_in_ms", ServerConfig.rest_api_timeout_in_ms, "The time a request may take."
)
flags.DEFINE_float(
    "file_system_poll_wait_seconds",
    ServerConfig.file_system_poll_wait_seconds,
    "The time between looks for a new version; 0 looks only at the start.",
)
flags.DEFINE_bool(
    "enable_batching", ServerConfig.enable_batching, "Join concurrent requests into one call."
)
flags.DEFINE_integer(
    "max_batch_size", ServerConfig.max_batch_size, "The most rows in one call of the model."
)
flags.DEFINE_integer(
    "max_enqueued_batches",
    ServerConfig.max_enqueued_batches,
    "How many batches' worth of rows may wait before requests get a 503.",
)
flags.DEFINE_integer("max_body_bytes", ServerConfig.max_body_bytes, "The largest request body.")
flags.DEFINE_bool(
    "allow_signature_changes",
    ServerConfig.allow_signature_changes,
    "Switch to a new version even if its inputs or outputs differ from the served one's.",
)
flags.DEFINE_enum("device", "auto", devices.CHOICES, "Where to compute; auto prefers a GPU.")


def main(_: list[str]) -> None:
    settings: dict[str, Any] = {
        field.name: flags.FLAGS[field.name].value for field in dataclasses.fields(ServerConfig)
    }
    if not settings["model_base_path"]:
        raise InputError("--model_base_path is required: the folder of numbered versions")
    settings["model_base_path"] = Path(settings["model_base_path"]).expanduser()
    devices.take(flags.FLAGS.device)
    # The server passes a signal on once it has drained. Being told to stop is no failure.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: sys.exit(0))
    serve(ServerConfig(**settings), report=say)


if __name__ == "__main__":
    run(main)
