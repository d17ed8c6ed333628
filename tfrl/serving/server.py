"""The model server: a store of versions and the REST API, run by uvicorn."""

import dataclasses
import gc
import math
import socket
from collections.abc import Callable
from pathlib import Path

from tfrl.errors import InputError
from tfrl.runtime import devices
from tfrl.runtime.extras import require
from tfrl.serving.batching import Batcher
from tfrl.serving.model_store import ModelStore

# Longer than the usual proxy's 60 s, so that the proxy is the side to close an idle connection.
_KEEP_ALIVE_SECONDS = 75


@dataclasses.dataclass(frozen=True)
class ServerConfig:
    """The settings of `apps.serve`, under the names of its flags."""

    model_base_path: Path
    model_name: str = "default"
    host: str = "127.0.0.1"
    rest_api_port: int = 8501
    rest_api_timeout_in_ms: int = 30_000
    file_system_poll_wait_seconds: float = 1.0
    enable_batching: bool = True
    max_batch_size: int = 256
    max_enqueued_batches: int = 64
    max_body_bytes: int = 8 * 2**20
    allow_signature_changes: bool = False

    def __post_init__(self) -> None:
        if not self.model_name or set(self.model_name) & set("/:"):
            raise InputError(f"model_name must be a name without / or :, got {self.model_name!r}")
        if not self.host:  # An empty host would mean every interface, as from an unset variable.
            raise InputError("host is empty; give 0.0.0.0 to listen on every interface")
        if not 0 <= self.rest_api_port < 2**16:
            raise InputError(f"rest_api_port must be from 0 to 65535, got {self.rest_api_port}")
        if not 0 <= self.file_system_poll_wait_seconds < math.inf:
            raise InputError(
                "file_system_poll_wait_seconds must be 0 or more, "
                f"got {self.file_system_poll_wait_seconds}"
            )
        limits = "rest_api_timeout_in_ms max_batch_size max_enqueued_batches max_body_bytes"
        for name in limits.split():
            if getattr(self, name) < 1:
                raise InputError(f"{name} must be at least 1, got {getattr(self, name)}")


def serve(config: ServerConfig, report: Callable[[str], None] = print) -> None:
    """Serve until SIGTERM or SIGINT, finish the requests in flight, then pass the signal on."""
    uvicorn = require("uvicorn", "serve", "The model server")
    rest_api = require("tfrl.serving.rest_api", "serve", "The model server")

    with _listen(config.host, config.rest_api_port) as listener, devices.full_precision():
        # What is imported never becomes garbage, and a full collection over it stalls requests.
        gc.freeze()
        store = ModelStore(config.model_base_path, report, config.allow_signature_changes)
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
