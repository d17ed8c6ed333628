"""Playing a model behind TensorFlow Serving's REST API, which `apps.serve` speaks too."""

import base64
import re
import urllib.parse
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import urllib3
from google.protobuf import json_format

from tfrl.errors import InputError
from tfrl.runtime import json_text
from tfrl.serving.signatures import DEFAULT_SIGNATURE, Arrays, find_signature, read_signatures

_MODEL_URL = re.compile(
    r"(?P<scheme>https?://)(?:(?P<login>.*)@(?=[^@]*/v1/models/))?"
    r"(?P<model>[^@?]+/v1/models/[^/:?]+(?:/versions/\d+|/labels/[^/:?]+)?)"
    r"(?::predict|/metadata|/)?(?P<query>\?.*)?",
    re.IGNORECASE,
)
_TIMEOUT = urllib3.Timeout(connect=5, read=60)
# A server closes idle connections. A prediction changes nothing, so it is safe to send it again.
_RETRIES = urllib3.Retry(total=1, allowed_methods=None, redirect=False)


def is_url(place: str) -> bool:
    return place.lower().startswith(("http://", "https://"))


class RemotePolicy:
    """One signature of a served model, at a URL like `http://127.0.0.1:8501/v1/models/NAME`.

    A USER:PASSWORD@ and a query in the URL go with each request, and are left out of `url`.
    """

    def __init__(self, url: str, signature: str = DEFAULT_SIGNATURE) -> None:
        match = _MODEL_URL.fullmatch(url)
        if not match:
            # With no spaces, a password is part of one word, which the error then hides.
            shown = "%20".join(url.split())
            raise InputError(f"expected a URL like http://HOST:8501/v1/models/NAME, got {shown!r}")
        self.url, self._query = match["scheme"] + match["model"], match["query"] or ""
        login = base64.b64encode(urllib.parse.unquote_to_bytes(match["login"] or "")).decode()
        headers = {"Authorization": f"Basic {login}"} if login else {}
        self._connections = urllib3.PoolManager(headers=headers, timeout=_TIMEOUT, retries=_RETRIES)
        self._name = signature
        from tensorflow_serving.apis import get_model_metadata_pb2  # `import tfrl` does without it.

        metadata = self._request("GET", "/metadata")
        try:
            definitions = json_format.ParseDict(
                metadata["metadata"]["signature_def"],
                get_model_metadata_pb2.SignatureDefMap(),
                ignore_unknown_fields=True,
            )
            signatures = read_signatures(definitions.signature_def)
        except (KeyError, TypeError, ValueError, json_format.ParseError) as error:
            raise InputError(f"{self.url}/metadata does not describe a model") from error
        self._signature = find_signature(signatures, signature, self.url)
        self.inputs: dict[str, tf.TensorSpec] = self._signature.inputs
        self.outputs: dict[str, tf.TensorSpec] = self._signature.outputs

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> Arrays:
        """The outputs for a batch of inputs, which are first cast to the signature's dtypes."""
        columns = {name: value.tolist() for name, value in self._signature.cast(inputs).items()}
        reply = self._request("POST", ":predict", {"signature_name": self._name, "inputs": columns})
        try:
            outputs = reply["outputs"]
            if len(self.outputs) == 1:  # The API leaves out the name of a lone output.
                outputs = dict.fromkeys(self.outputs, outputs)
            return {
                name: np.asarray(outputs[name], spec.dtype.as_numpy_dtype)
                for name, spec in self.outputs.items()
            }
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.url} did not answer with the outputs {list(self.outputs)}"
            ) from error

    def _request(self, method: str, suffix: str, body: object = None) -> Any:
        try:
            response = self._connections.request(method, self.url + suffix + self._query, json=body)
        except urllib3.exceptions.HTTPError as error:
            reason = getattr(error, "reason", error)
            # A traceback would show urllib3's error, which quotes the query.
            raise InputError(f"cannot reach {self.url}: {reason.__cause__ or reason}") from None
        try:
            reply = json_text.parse(response.data)
        except ValueError as error:
            raise InputError(
                f"{self.url} answered {response.status} without JSON: is it a model server?"
            ) from error
        if response.status != 200:
            cause = reply.get("error", reply) if isinstance(reply, dict) else reply
            cause = str(cause).replace(self._query, "?***") if self._query else cause
            raise InputError(f"{self.url} answered {response.status}: {cause}")
        return reply
