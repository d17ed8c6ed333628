"""TensorFlow Serving's warm-up file: requests that a server replays before it takes traffic."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from tfrl.runtime.files import staged
from tfrl.serving.signatures import DEFAULT_SIGNATURE, Arrays

WARMUP_FILE = Path("assets.extra", "tf_serving_warmup_requests")


def write_warmup_requests(saved_model_dir: Path, requests: Mapping[str, Arrays]) -> None:
    """Store one request a signature. Each input is a batch, in the signature's own dtype."""
    with staged(saved_model_dir / WARMUP_FILE) as draft, tf.io.TFRecordWriter(str(draft)) as writer:
        for signature, inputs in requests.items():
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = signature
            for name, value in inputs.items():
                log.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(value))
            writer.write(log.SerializeToString(deterministic=True))


def read_warmup_requests(saved_model_dir: Path) -> Iterator[tuple[str, Arrays]]:
    """The signature name and inputs of each stored predict request, if the model has any."""
    path = saved_model_dir / WARMUP_FILE
    if not path.is_file():
        return
    for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
        log = prediction_log_pb2.PredictionLog.FromString(record)
        if log.HasField("predict_log"):
            request = log.predict_log.request
            inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
            yield request.model_spec.signature_name or DEFAULT_SIGNATURE, inputs
