"""The server's metrics, for Prometheus."""

from collections.abc import Callable
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

PATH = "/monitoring/prometheus/metrics"

# From a quarter of a millisecond to half a minute.
_SECONDS = [0.00025 * 2**power for power in range(18)]
_ROWS = [2**power for power in range(13)]


class Monitor:
    """No label holds a client's text, so no client can make the metrics grow."""

    def __init__(self, model_name: str, live_version: Callable[[], int]) -> None:
        self._name = model_name
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def metric(kind: type, name: str, about: str, *labels: str, **options: Any) -> Any:
            return kind(name, about, ["model_name", *labels], registry=registry, **options)

        self._requests = metric(Counter, "tfrl_requests", "Predict requests.").labels(model_name)
        self._errors = metric(Counter, "tfrl_request_errors", "Failed predict requests.", "status")
        # Prometheus computes a rate only for a counter that it has seen before.
        for status in (400, 404, 408, 413, 500, 503, 504):
            self._errors.labels(model_name, status)
        about = "From a predict request's headers to its answer."
        latency = metric(Histogram, "tfrl_request_latency_seconds", about, buckets=_SECONDS)
        rows = metric(Histogram, "tfrl_batch_size", "Rows in a call of the model.", buckets=_ROWS)
        self._latency, self.batch_size = latency.labels(model_name), rows.labels(model_name)
        version = metric(Gauge, "tfrl_model_version", "The version being served.")
        version.labels(model_name).set_function(live_version)

    def count_request(self, status: int, seconds: float) -> None:
        self._requests.inc()
        self._latency.observe(seconds)
        if status != 200:
            self._errors.labels(self._name, status).inc()
