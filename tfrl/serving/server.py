"""The model server: a store of versions and the REST API, run by uvicorn."""

import gc
import math
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from tfrl.errors import InputError
from tfrl.runtime import devices
from tfrl.runtime.extras import require
from tfrl.serving.batching import Batcher
from tfrl.serving.model_store import ModelStore
from tfrl.settings import Config, Option

# Longer than the usual proxy's 60 s, so that the proxy is the side to close an idle connection.
_KEEP_ALIVE_SECONDS = 75


class ServerConfig(Config):
    model_base_path: Annotated[str, Option("The folder of numbered versions. Required.")] = ""
    model_name: Annotated[str, Option("The NAME in /v1/models/NAME.")] = "default"
    host: Annotated[str, Option("The address to listen on; 0.0.0.0 for all.")] = "127.0.0.1"
    rest_api_port: Annotated[
        int, Option("The port; 0 picks a free one.", at_least=0, at_most=65535)
    ] = 8501
    rest_api_timeout_in_ms: Annotated[int, Option("The time a request may take.", at_least=1)] = (
        30_000
    )
    file_system_poll_wait_seconds: Annotated[
        float,
        Option("The time between looks for a new version; 0 looks only at the start.", at_least=0),
    ] = 1.0
    enable_batching: Annotated[bool, Option("Join concurrent requests into one call.")] = True
    max_batch_size: Annotated[
        int, Option("The most rows in one call of the model.", at_least=1)
    ] = 256
    max_enqueued_batches: Annotated[
        int,
        Option("How many batches' worth of rows may wait before requests get a 503.", at_least=1),
    ] = 64
    max_body_bytes: Annotated[int, Option("The largest request body.", at_least=1)] = 8 * 2**20
    allow_signature_changes: Annotated[
        bool, Option("Switch to a new version even if its inputs or outputs differ.")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model_base_path:
            raise InputError("`model_base_path` is required: the folder of numbered versions.")
        if not self.model_name or set(self.model_name) & set("/:"):
            raise InputError(
                f"`model_name` must be a name with no / or :, not {self.model_name!r}."
            )
        if not self.host:  # An empty host would mean every interface, as from an unset variable.
            raise InputError("`host` is empty. Give 0.0.0.0 to listen on every interface.")


def serve(config: ServerConfig, report: Callable[[str], None] = print) -> None:
    """Serve until SIGTERM or SIGINT, finish the requests in flight, then pass the signal on."""
    uvicorn = require("uvicorn", "serve", "The model server")
    rest_api = require("tfrl.serving.rest_api", "serve", "The model server")

    with _listen(config.host, config.rest_api_port) as listener, devices.full_precision():
        # What is imported never becomes garbage, and a full collection over it stalls requests.
        gc.freeze()
        base = Path(config.model_base_path).expanduser()
        store = ModelStore(base, report, config.allow_signature_changes)
        batcher = Batcher(
            config.max_batch_size, config.max_enqueued_batches, join=config.enable_batching
        )
        timeout = config.rest_api_timeout_in_ms / 1000
        api = rest_api.RestApi(config.model_name, store, batcher, config.max_body_bytes, timeout)
        server = uvicorn.Server(
            uvicorn.Config(
                api.application(),
                lifespan="off",
                ws="none",
                log_level="warning",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                timeout_graceful_shutdown=math.ceil(timeout) + 5,
            )
        )
        host = f"[{config.host}]" if ":" in config.host else config.host
        url = f"http://{host}:{listener.getsockname()[1]}/v1/models/{config.model_name}"
        report(f"Serving version {store.live.number} on {devices.name()} at {url}")
        with store.watching(config.file_system_poll_wait_seconds):
            server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    # Connections inherit this. Without it, a reply's body waits for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
