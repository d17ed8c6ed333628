"""The server's metrics, for Prometheus."""

from collections.abc import Callable

import prometheus_client as prometheus

PATH = "/monitoring/prometheus/metrics"

# From a quarter of a millisecond to half a minute.
_SECONDS = [0.00025 * 2**power for power in range(18)]
_ROWS = [2**power for power in range(13)]


class Monitor:
    """No label holds a client's text, so no client can make the metrics grow."""

    def __init__(self, model_name: str, live_version: Callable[[], int]) -> None:
        self._name = model_name
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        by_model, by_status = ["model_name"], ["model_name", "status"]
        self._requests = prometheus.Counter(
            "tfrl_requests", "Predict requests.", by_model, registry=registry
        ).labels(model_name)
        self._errors = prometheus.Counter(
            "tfrl_request_errors", "Predict requests that failed.", by_status, registry=registry
        )
        # Prometheus computes a rate only for a counter that it has seen before.
        for status in (400, 404, 408, 413, 500, 503, 504):
            self._errors.labels(model_name, status)
        self._latency = prometheus.Histogram(
            "tfrl_request_latency_seconds",
            "From a predict request's headers to its answer.",
            by_model,
            registry=registry,
            buckets=_SECONDS,
        ).labels(model_name)
        self._batch_size = prometheus.Histogram(
            "tfrl_batch_size",
            "Rows in a call of the model.",
            by_model,
            registry=registry,
            buckets=_ROWS,
        ).labels(model_name)
        prometheus.Gauge(
            "tfrl_model_version", "The version being served.", by_model, registry=registry
        ).labels(model_name).set_function(live_version)

    def count_request(self, status: int, seconds: float) -> None:
        self._requests.inc()
        self._latency.observe(seconds)
        if status != 200:
            self._errors.labels(self._name, status).inc()

    def count_batch(self, rows: int) -> None:
        self._batch_size.observe(rows)

    def exposition(self) -> tuple[bytes, str]:
        """The body of a scrape's answer, and its content type."""
        return prometheus.generate_latest(self._registry), prometheus.CONTENT_TYPE_LATEST
