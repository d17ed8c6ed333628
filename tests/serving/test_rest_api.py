"""The REST API, against a real `apps.serve` on loopback."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

pytestmark = pytest.mark.quick

STEP = {
    "observation_cell": 1,
    "observation_image": [[1, 2], [3, 255]],
    "action_mask": [True, False],
    "state": [0.5],
}


def call(url, body=None, method=None):
    data = json.dumps(body) if isinstance(body, dict) else body
    with urllib3.PoolManager(retries=False, timeout=60) as pool:
        response = pool.request(method or ("GET" if body is None else "POST"), url, body=data)
    assert response.headers["Content-Type"] == "application/json"
    return response.status, response.json()


def recurrent(**changes):
    return {"signature_name": "recurrent", "instances": [STEP | changes]}


@pytest.fixture
def predict(toy_server):
    return lambda body: call(f"{toy_server.url}:predict", body)


def test_it_says_its_device_and_listens_on_loopback(toy_server):
    assert toy_server.banner.startswith(("Serving version 10 on CPU", "Serving version 10 on GPU"))
    assert toy_server.url.startswith("http://127.0.0.1:")


@pytest.mark.parametrize("version", ["", "/versions/10"])
def test_status_and_metadata(toy_server, version):
    healthy = {"error_code": "OK", "error_message": ""}
    assert call(toy_server.url + version) == (
        200,
        {"model_version_status": [{"version": "10", "state": "AVAILABLE", "status": healthy}]},
    )
    _, metadata = call(f"{toy_server.url}{version}/metadata")
    assert metadata["model_spec"] == {"name": "toy", "signature_name": "", "version": "10"}
    seed = metadata["metadata"]["signature_def"]["signature_def"]["sample"]["inputs"]["seed"]
    assert seed["dtype"] == "DT_INT64"
    assert seed["tensor_shape"] == {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False}


def test_prometheus_sees_requests_errors_latency_batches_and_the_version(toy_server, predict):
    def scrape():
        root = toy_server.url.removesuffix("/v1/models/toy")
        text = urllib3.request("GET", f"{root}/monitoring/prometheus/metrics").data.decode()
        return {
            (sample.name, sample.labels.get("status") or sample.labels.get("le")): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        }

    before = scrape()
    predict({"instances": [[0, 0, 0]] * 35})
    predict({"instances": [[0, 0]]})
    call(f"{toy_server.url}/versions/9:predict", {"instances": [[0, 0, 0]]})
    after = scrape()
    expected = {
        ("tfrl_requests_total", None): 3,
        ("tfrl_request_errors_total", "400"): 1,
        ("tfrl_request_errors_total", "404"): 1,
        ("tfrl_request_errors_total", "500"): 0,
        ("tfrl_request_latency_seconds_count", None): 3,
        ("tfrl_batch_size_sum", None): 35,
        ("tfrl_batch_size_bucket", "4.0"): 1,
        ("tfrl_batch_size_bucket", "32.0"): 2,
    }
    assert {key: after[key] - before[key] for key in expected} == expected
    assert after["tfrl_model_version", None] == 10


def test_a_bare_observation_gets_an_action(predict):
    status, reply = predict({"instances": [[0, 0, 0]]})
    assert status == 200
    assert reply == {"predictions": [{"action": 0, "probabilities": pytest.approx([1 / 3] * 3)}]}


def test_every_way_to_write_one_input_gets_the_same_answer(predict):
    rows = [[0, 200, 0], [200.0, 0, 0]]
    columns = {"action": [1, 0], "probabilities": [[0, 1, 0], [1, 0, 0]]}
    assert predict({"inputs": rows}) == (200, {"outputs": columns})
    assert predict({"inputs": {"observation": rows}, "signature_name": ""})[1]["outputs"] == columns
    plain = predict({"instances": rows})
    assert [row["action"] for row in plain[1]["predictions"]] == [1, 0]
    assert predict({"instances": [{"observation": row} for row in rows]}) == plain
    assert predict(json.dumps({"instances": rows}).encode("utf-8-sig")) == plain


def test_a_lone_output_has_no_name(predict):
    rows = [{"observation": [1, 0, 0], "seed": seed} for seed in (1, 2)]
    columns = {"seed": [1, 2], "observation": [[1, 0, 0]] * 2}
    assert predict({"signature_name": "sample", "instances": rows})[1] == {"predictions": [1, 2]}
    assert predict({"signature_name": "sample", "inputs": columns})[1] == {"outputs": [1, 2]}


def test_named_inputs_of_mixed_dtypes(predict):
    assert predict(recurrent()) == (200, {"predictions": [{"action": [0.1], "state": [271.5]}]})


def test_concurrent_requests_match_their_solo_results_even_beside_bad_ones(predict):
    rows = np.random.default_rng(0).normal(size=(64, 3)).tolist()
    bodies = [{"instances": [row]} for row in rows]
    bodies += [recurrent(observation_cell=cell) for cell in [0, 1, 2, 99] * 4]
    alone = [predict(body) for body in bodies]
    assert [status for status, _ in alone[:67]] == [200] * 67
    gate = threading.Barrier(len(bodies))

    def together(body):
        gate.wait()
        return predict(body)

    with ThreadPoolExecutor(len(bodies)) as pool:
        joined = list(pool.map(together, bodies))
    assert [status for status, _ in joined] == [status for status, _ in alone]
    for (status, reply), (_, expected) in zip(joined, alone, strict=True):
        if status == 200:
            for name, value in expected["predictions"][0].items():
                np.testing.assert_allclose(reply["predictions"][0][name], value, rtol=1e-5)


BAD_BODIES = [
    (b"", "not valid JSON"),
    (b'{"instances": [[0, 0,', "not valid JSON"),
    (b'{"instances": "\xff"}', "not valid JSON"),
    (b'{"instances": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "not valid JSON"),
    (b'{"instances": ' + b"[" * 1000 + b"]" * 1000 + b"}", "must have shape"),
    (b"[[0, 0, 0]]", "must be a JSON object"),
    (b'{"instances": [[0, NaN, 0]]}', "must be finite"),
    (b'{"instances": [[0, Infinity, 0]]}', "must be finite"),
    (b'{"instances": [[0, -Infinity, 0]]}', "must be finite"),
    (b'{"instances": [[0, 1e999, 0]]}', "infinity"),
    ({"instances": [[0, 1e39, 0]]}, "outside the range of float32"),
    ({"observation": [[0, 0, 0]]}, 'either "instances" or "inputs"'),
    ({"instances": [[0, 0, 0]], "inputs": [[0, 0, 0]]}, "not both"),
    ({"instances": []}, "one row or more"),
    ({"inputs": []}, "shape [batch, 3], got [0]"),
    ({"inputs": 1}, "shape [batch, 3], got []"),
    ({"instances": [0, 0, 0]}, "shape [batch, 3], got [3]"),
    ({"instances": [[0, 0]]}, "shape [batch, 3], got [1, 2]"),
    ({"instances": [[0, 0, 0], [0]]}, "unequal length"),
    ({"instances": [[0, 0, [0]]]}, "nested deeper"),
    ({"instances": [[0, 0, "1"]]}, 'float32 values, got "1"'),
    ({"instances": [[0, 0, True]]}, "float32 values, got true"),
    ({"instances": [[0, 0, None]]}, "float32 values, got null"),
    ({"instances": [{"obs": [0, 0, 0]}]}, "expected the inputs ['observation'], got ['obs']"),
    ({"inputs": {"observation": [[0, 0, 0]], "x" * 9999: [0]}}, "expected the inputs"),
    ({"instances": [{"observation": [0, 0, 0]}, [0, 0, 0]]}, "instance 1 must be an object"),
    ({"instances": [[0, 0, 0]] * 257}, "at most 256 rows"),
    ({"instances": [[0, 0, 0]], "signature_name": "best"}, "no signature 'best'"),
    ({"instances": [[0, 0, 0]], "signature_name": ["sample"]}, "must be a string"),
    ({"instances": [[0, 0, 0]], "signature_name": "sample"}, "names the inputs"),
    (
        {"inputs": {"observation": [[0, 0, 0]], "seed": [1, 2]}, "signature_name": "sample"},
        "same number of rows",
    ),
    (recurrent(observation_cell=1.5), "int64 values, got 1.5"),
    (recurrent(observation_cell=2**63), "outside the range of int64"),
    (recurrent(observation_image=[[0, 0], [0, 256]]), "outside the range of uint8"),
    (recurrent(observation_image=[[0, 0], [0, -1]]), "outside the range of uint8"),
    (recurrent(action_mask=[1, 0]), "bool values, got 1"),
]


@pytest.mark.parametrize(("body", "cause"), BAD_BODIES, ids=[cause for _, cause in BAD_BODIES])
def test_a_bad_body_gets_a_short_400_that_names_the_cause(predict, body, cause):
    status, reply = predict(body)
    assert (status, list(reply)) == (400, ["error"])
    assert cause in reply["error"]
    assert len(reply["error"]) < 200


def test_inputs_that_the_graph_refuses_get_its_reason(toy_server, predict):
    if "on GPU" in toy_server.banner:
        pytest.skip("a GPU does not check a lookup's indices")
    status, reply = predict(recurrent(observation_cell=99))
    assert status == 400
    assert "99 is not in [0, 3)" in reply["error"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_limit_gets_a_413(predict, chunked):
    chunks = [b" " * 100_000] * 100
    status, reply = predict(iter(chunks) if chunked else b"".join(chunks))
    assert (status, reply) == (413, {"error": "the body is over the limit of 300000 bytes"})
    assert predict(b'{"instances": [[0, 0, 0]]}'.ljust(300_000))[0] == 200


@pytest.mark.parametrize(
    ("method", "path", "expected"),
    [
        ("POST", "/v1/models/toy/versions/10:predict", 200),
        ("POST", "/v1/models/toy/versions/9:predict", 404),
        ("POST", "/v1/models/other:predict", 404),
        ("GET", "/v1/models/other", 404),
        ("GET", "/v1/models/toy/versions/11", 404),
        ("GET", "/v1/models/toy/versions/9/metadata", 404),
        ("GET", "/v1/models/toy/versions/latest", 400),
        ("GET", "/v1/models/toy:predict", 400),
        ("POST", "/v1/models/toy:classify", 400),
        ("GET", "/v1/models", 400),
        ("GET", "/", 404),
    ],
)
def test_paths(toy_server, method, path, expected):
    url = toy_server.url.removesuffix("/v1/models/toy") + path
    status, reply = call(url, {"instances": [[0, 0, 0]]} if method == "POST" else None, method)
    assert (status, list(reply)) == (expected, ["predictions" if expected == 200 else "error"])
