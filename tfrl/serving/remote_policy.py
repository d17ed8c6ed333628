"""Playing a model behind TensorFlow Serving's REST API, which `apps.serve` speaks too."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import urllib3
from google.protobuf import json_format
from tensorflow_serving.apis import get_model_metadata_pb2

from tfrl.errors import InputError
from tfrl.serving.signatures import DEFAULT_SIGNATURE, Arrays, find_signature, read_signatures

_MODEL_URL = re.compile(
    r"(https?://.+/v1/models/[^/:]+(?:/versions/\d+|/labels/[^/:]+)?)(?::predict|/metadata|/)?"
)
_TIMEOUT = urllib3.Timeout(connect=5, read=60)
# A server closes idle connections. A prediction changes nothing, so it is safe to send it again.
_RETRIES = urllib3.Retry(total=1, allowed_methods=None, redirect=False)


class RemotePolicy:
    """One signature of a served model, at a URL like `http://127.0.0.1:8501/v1/models/NAME`."""

    def __init__(self, url: str, signature: str = DEFAULT_SIGNATURE) -> None:
        match = _MODEL_URL.fullmatch(url)
        if not match:
            raise InputError(f"expected a URL like http://HOST:8501/v1/models/NAME, got {url!r}")
        self.url = match[1]
        self._connections = urllib3.PoolManager(timeout=_TIMEOUT, retries=_RETRIES)
        self._name = signature
        metadata = self._request("GET", "/metadata")
        try:
            definitions = json_format.ParseDict(
                metadata["metadata"]["signature_def"],
                get_model_metadata_pb2.SignatureDefMap(),
                ignore_unknown_fields=True,
            )
        except (KeyError, TypeError, json_format.ParseError) as error:
            raise InputError(f"{self.url}/metadata does not describe a model") from error
        signatures = read_signatures(definitions.signature_def)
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
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.url} did not answer with the outputs {list(self.outputs)}"
            ) from error

    def _request(self, method: str, suffix: str, body: object = None) -> Any:
        try:
            response = self._connections.request(method, self.url + suffix, json=body)
        except urllib3.exceptions.HTTPError as error:
            reason = getattr(error, "reason", error)
            raise InputError(f"cannot reach {self.url}: {reason.__cause__ or reason}") from error
        try:
            reply = response.json()
        except ValueError as error:
            raise InputError(
                f"{self.url} answered {response.status} without JSON: is it a model server?"
            ) from error
        if response.status != 200:
            cause = reply.get("error", reply) if isinstance(reply, dict) else reply
            raise InputError(f"{self.url} answered {response.status}: {cause}")
        return reply
