import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from tfrl.serving.warmup import read_warmup_requests, write_warmup_requests

REQUESTS = {
    "serving_default": {"observation": np.uint8([[1, 255]]), "action_mask": np.array([[True]])},
    "sample": {"observation": np.float64([[0.1, 0.3]]), "seed": np.int64([2**40])},
}


def test_the_file_is_where_and_what_tensorflow_serving_expects(tmp_path):
    write_warmup_requests(tmp_path, REQUESTS)
    [file] = (tmp_path / "assets.extra").iterdir()
    assert file.name == "tf_serving_warmup_requests"
    first, second = (
        prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
        for record in tf.data.TFRecordDataset(str(file)).as_numpy_iterator()
    )
    assert first.model_spec.signature_name == "serving_default"
    assert first.inputs["observation"].dtype == tf.uint8.as_datatype_enum
    assert second.model_spec.signature_name == "sample"
    assert tf.make_ndarray(second.inputs["seed"]).tolist() == [2**40]


def test_requests_read_back_as_written(tmp_path):
    assert list(read_warmup_requests(tmp_path)) == []
    write_warmup_requests(tmp_path, REQUESTS)
    read = dict(read_warmup_requests(tmp_path))
    for signature, inputs in REQUESTS.items():
        for name, value in inputs.items():
            np.testing.assert_array_equal(read[signature][name], value, strict=True)
