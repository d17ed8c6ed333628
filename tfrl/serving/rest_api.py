"""TensorFlow Serving's REST API as an ASGI application: status, metadata and predict."""

import asyncio
import contextlib
import reprlib
import time

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from tfrl.errors import InputError
from tfrl.serving import monitoring
from tfrl.serving.batching import Batcher, QueueFullError
from tfrl.serving.model_store import LiveVersion, ModelStore
from tfrl.serving.predict_json import decode_request, encode_response

_LINGER_SECONDS = 2


class RestApi:
    def __init__(
        self, name: str, store: ModelStore, batcher: Batcher, max_body_bytes: int, timeout: float
    ) -> None:
        self._name = name
        self._store = store
        self._batcher = batcher
        self._max_body_bytes = max_body_bytes
        self._timeout = timeout
        self._monitor = monitoring.Monitor(name, lambda: store.live.number)
        batcher.on_call = self._monitor.batch_size.observe

    def application(self) -> Starlette:
        models = ["/v1/models/{name}", "/v1/models/{name}/versions/{version}"]
        routes = [
            *(Route(f"{model}:predict", self._predict, methods=["POST"]) for model in models),
            *(Route(f"{model}/metadata", self._metadata) for model in models),
            *(Route(model, self._status) for model in models),
            Route(monitoring.PATH, self._metrics),
        ]
        # Starlette logs what only the `Exception` handler catches, as a fault of the server's own.
        handlers = dict.fromkeys([HTTPException, Exception], _refuse)
        application = Starlette(routes=routes, exception_handlers=handlers)
        application.router.redirect_slashes = False
        application.router.default = _unknown_path
        return application

    async def _metrics(self, request: Request) -> Response:
        return Response(generate_latest(self._monitor.registry), media_type=CONTENT_TYPE_LATEST)

    async def _predict(self, request: Request) -> Response:
        started, status = time.perf_counter(), 500
        try:
            response, status = await self._answer(request), 200
        except HTTPException as error:
            status = error.status_code
            raise
        finally:
            self._monitor.count_request(status, time.perf_counter() - started)
        return response

    async def _answer(self, request: Request) -> Response:
        body = None
        try:
            async with asyncio.timeout(self._timeout):
                body = await self._read_body(request)
                model = (live := self._live(request)).model
                call = decode_request(body, model.signatures, live.has_gaps)
                self._store.called_signatures.add(call.signature)
                outputs = await self._batcher.run(model, call.signature, call.inputs)
        except TimeoutError:
            status, late = (408, "the body") if body is None else (504, "the model's answer")
            raise HTTPException(status, f"{late} took over {self._timeout:g} s") from None
        except InputError as error:
            raise HTTPException(400, str(error)) from error
        except ClientDisconnect as error:
            raise HTTPException(400, "the body was cut short") from error
        except QueueFullError as error:
            raise HTTPException(503, str(error), {"Retry-After": "1"}) from error
        return Response(encode_response(outputs, call.in_rows), media_type="application/json")

    async def _metadata(self, request: Request) -> Response:
        live = self._live(request)
        spec = {"name": self._name, "signature_name": "", "version": str(live.number)}
        metadata = {"signature_def": {"signature_def": live.model.signature_defs}}
        return JSONResponse({"model_spec": spec, "metadata": metadata})

    async def _status(self, request: Request) -> Response:
        wanted = self._version(request)
        statuses = [
            {
                "version": str(number),
                "state": status.state,
                "status": {
                    "error_code": "UNKNOWN" if status.error else "OK",
                    "error_message": status.error,
                },
            }
            for number, status in sorted(self._store.statuses.items(), reverse=True)
            if wanted in (None, number)
        ]
        if not statuses:
            raise HTTPException(404, f"model {self._name!r} has no version {wanted}")
        return JSONResponse({"model_version_status": statuses})

    def _version(self, request: Request) -> int | None:
        """The version that the path asks for, if any, once its model is known to be ours."""
        name, version = request.path_params["name"], request.path_params.get("version")
        if ":" in name:
            raise _malformed(request.scope)
        if name != self._name:
            raise HTTPException(404, f"no model {reprlib.repr(name)}; serving {self._name!r}")
        if version is None:
            return None
        if not (version.isascii() and version.isdigit() and len(version) < 20):
            raise _malformed(request.scope)
        return int(version)

    def _live(self, request: Request) -> LiveVersion:
        live, wanted = self._store.live, self._version(request)
        if wanted not in (None, live.number):
            raise HTTPException(
                404, f"version {wanted} of {self._name!r} is not loaded; serving {live.number}"
            )
        return live

    async def _read_body(self, request: Request) -> bytes:
        # Starlette's own limit answers in plain text, and this API's errors are JSON.
        self._check_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            self._check_size(len(body))
        return bytes(body)

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise HTTPException(413, f"the body is over the limit of {self._max_body_bytes} bytes")


class _EarlyRefusal(JSONResponse):
    """An answer to a client that may still be sending.

    Closing on unread data resets the connection, and the client would never see the reason.
    So the answer goes out at once, and what still comes is thrown away for a short while.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [*self.raw_headers, (b"connection", b"close")]
        await send({"type": "http.response.start", "status": self.status_code, "headers": headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


def _malformed(scope: Scope) -> HTTPException:
    return HTTPException(
        400 if scope["path"].startswith("/v1/") else 404,
        f"malformed request: {scope['method']} {scope['path'][:200]}; expected GET, GET /metadata "
        "or POST :predict on /v1/models/NAME[/versions/N]",
    )


async def _unknown_path(scope: Scope, receive: Receive, send: Send) -> None:
    raise _malformed(scope)


async def _refuse(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        return JSONResponse({"error": f"{type(error).__name__} in the server; see its log"}, 500)
    error = _malformed(request.scope) if error.status_code == 405 else error
    kind = _EarlyRefusal if error.status_code in (408, 413) else JSONResponse
    return kind({"error": error.detail}, error.status_code, error.headers)
