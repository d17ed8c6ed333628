"""SavedPolicy and RemotePolicy are used in each other's place, so they share their tests."""

import http.server
import json
import shutil
import socket
import threading

import numpy as np
import pytest
import tensorflow as tf

from tfrl.errors import InputError
from tfrl.serving.remote_policy import RemotePolicy
from tfrl.serving.saved_policy import SavedPolicy

pytestmark = pytest.mark.quick


@pytest.fixture(params=["saved", "remote"])
def open_policy(request, toy_versions):
    if request.param == "saved":
        return lambda *signature: SavedPolicy(toy_versions, *signature)
    return lambda *signature: RemotePolicy(request.getfixturevalue("toy_server").url, *signature)


def test_the_newest_version_answers_in_its_declared_dtypes(open_policy):
    policy = open_policy()
    assert policy.inputs == {"observation": tf.TensorSpec([None, 3], tf.float32, "observation")}
    outputs = policy({"observation": np.log([[1.0, 1.0, 2.0], [2.0, 1.0, 1.0]])})
    np.testing.assert_array_equal(outputs["action"], np.int64([2, 0]), strict=True)
    assert outputs["probabilities"].dtype == np.float32
    np.testing.assert_allclose(outputs["probabilities"][0], [0.25, 0.25, 0.5], rtol=1e-6)


def test_a_lone_output_keeps_its_name_and_a_large_seed_stays_exact(open_policy):
    seeds = np.array([2**62, 2**62 + 1])
    outputs = open_policy("sample")({"observation": [[1, 0, 0]] * 2, "seed": seeds})
    assert {name: value.tolist() for name, value in outputs.items()} == {"action": [1, 2]}


def test_state_goes_round_and_inputs_are_cast(open_policy):
    policy = open_policy("recurrent")
    step = {
        "observation_cell": [1],
        "observation_image": np.ones((1, 2, 2)),
        "action_mask": np.int8([[1, 0]]),
    }
    outputs = {"state": np.zeros((1, 1))}
    for _ in range(3):
        outputs = policy({**step, "state": outputs["state"]})
    assert outputs["state"].tolist() == [[42.0]]
    np.testing.assert_array_equal(outputs["action"], np.float64([[0.1]]), strict=True)


def test_mistakes_are_named(open_policy):
    with pytest.raises(InputError, match=r"no signature 'best'.*'sample'"):
        open_policy("best")
    policy = open_policy()
    with pytest.raises(InputError, match=r"expected the inputs \['observation'\], got \['obs'\]"):
        policy({"obs": np.zeros((1, 3))})
    with pytest.raises(InputError, match=r"shape \[batch, 3\], got \[1, 4\]"):
        policy({"observation": np.zeros((1, 4))})


def test_one_version_can_be_opened_by_its_folder(toy_versions):
    assert SavedPolicy(toy_versions / "9")({"observation": [[3, 1, 2]]})["action"].tolist() == [1]


def test_a_missing_or_damaged_model_is_named(tmp_path, toy_versions):
    with pytest.raises(InputError, match="does not exist"):
        SavedPolicy(tmp_path / "missing")
    with pytest.raises(InputError, match=r"neither saved_model\.pb nor numbered versions"):
        SavedPolicy(tmp_path)
    shutil.copytree(toy_versions / "9", tmp_path / "1")
    (tmp_path / "1" / "saved_model.pb").write_bytes(b"damaged")
    with pytest.raises(InputError, match="cannot load the SavedModel"):
        SavedPolicy(tmp_path)


@pytest.mark.parametrize("ending", ["/", ":predict", "/versions/10", "/versions/10:predict"])
def test_urls_as_people_copy_them(toy_server, ending):
    policy = RemotePolicy(toy_server.url + ending)
    assert policy({"observation": [[0, 1, 0]]})["action"].tolist() == [1]


def test_a_wrong_url_is_named(toy_server):
    with pytest.raises(InputError, match="expected a URL like"):
        RemotePolicy(toy_server.url.removesuffix("/v1/models/toy"))
    with pytest.raises(InputError, match="404: no model 'toys'"):
        RemotePolicy(toy_server.url + "s")
    with socket.socket() as unheard:  # Bound, so the port is ours, but not listening.
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=r"cannot reach .*refused"):
            RemotePolicy(f"http://127.0.0.1:{unheard.getsockname()[1]}/v1/models/toy")


@pytest.mark.parametrize("ending", ["/v1/models/toy", "/v1/models/toy?key=secret", "/toy"])
def test_a_password_is_in_no_error(ending):
    with socket.socket() as unheard, pytest.raises(InputError) as caught:
        unheard.bind(("127.0.0.1", 0))
        RemotePolicy(f"http://me:a secret@127.0.0.1:{unheard.getsockname()[1]}{ending}")
    assert ("secret" in str(caught.value), "127.0.0.1" in str(caught.value)) == (False, True)


def test_replies_in_the_form_that_tensorflow_serving_gives():
    def tensor(dtype, *sizes):
        dimensions = [{"size": str(size), "name": ""} for size in sizes]
        shape = {"dim": dimensions, "unknown_rank": not sizes}
        return {"dtype": dtype, "tensor_shape": shape, "name": "tensor:0"}

    signatures = {
        "__saved_model_init_op": {"inputs": {}, "outputs": {"op": tensor("DT_INVALID")}},
        "serving_default": {
            "inputs": {"observation": tensor("DT_DOUBLE", -1, 2)},
            "outputs": {"action": tensor("DT_FLOAT", -1, 1)},
            "method_name": "tensorflow/serving/predict",
            "a_later_field": {},
        },
    }

    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer({"metadata": {"signature_def": {"signature_def": signatures}}})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer({"outputs": [[sum(row)] for row in body["inputs"]["observation"]]})

        def answer(self, reply):
            seen.append((self.path.partition("other")[2], self.headers["Authorization"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            policy = RemotePolicy(f"http://a:b@127.0.0.1:{server.server_port}/v1/models/other?k=1")
            outputs = policy({"observation": [[1, 2]]})
        finally:
            server.shutdown()
    np.testing.assert_array_equal(outputs["action"], np.float32([[3]]), strict=True)
    assert seen == [("/metadata?k=1", "Basic YTpi"), (":predict?k=1", "Basic YTpi")]
