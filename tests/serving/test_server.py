"""The server's life: starting, overload, new versions and stopping."""

import asyncio
import http.client
import json
import shutil
import socket
import threading
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf
import urllib3

from tfrl.errors import InputError
from tfrl.runtime import devices
from tfrl.runtime.files import staged
from tfrl.serving.batching import Batcher
from tfrl.serving.model_store import ModelStore
from tfrl.serving.rest_api import RestApi
from tfrl.serving.server import ServerConfig, serve

BODY = b'{"instances": [[1, 0, 2]]}'


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def test_swaps_drop_nothing_and_sigterm_finishes_what_is_in_flight(
    tmp_path, toy_versions, start_server
):
    shutil.copytree(toy_versions / "10", tmp_path / "1")
    with start_server(tmp_path, "--file_system_poll_wait_seconds=0.05") as server:
        stop = threading.Event()
        histories = [[] for _ in range(4)]

        def play(history):
            with urllib3.PoolManager(retries=False, timeout=60) as pool:
                while not stop.wait(0.002):
                    reply = pool.request("POST", f"{server.url}:predict", body=BODY).json()
                    history.append(reply["predictions"][0]["action"])

        def status(version):
            reply = urllib3.request("GET", f"{server.url}/versions/{version}").json()
            return reply.get("model_version_status", [{}])[0]

        with ThreadPoolExecutor(len(histories)) as pool:
            players = [pool.submit(play, history) for history in histories]
            try:
                wait_until(lambda: all(histories))
                (tmp_path / "2").mkdir()
                wait_until(lambda: status(2).get("state") == "END")
                assert "cannot load" in status(2)["status"]["error_message"]
                assert status(1)["state"] == "AVAILABLE"
                with staged(tmp_path / "3") as draft:
                    shutil.copytree(toy_versions / "9", draft)
                wait_until(
                    lambda: (
                        all(history[-1] == 1 for history in histories)
                        or any(player.done() for player in players)
                    )
                )
            finally:
                stop.set()
        for player, history in zip(players, histories, strict=True):
            player.result()
            assert set(history) == {1, 2}
            assert history == sorted(history, reverse=True)

        # The server asks for the body only once it is at work on the request.
        url = urllib.parse.urlsplit(server.url)
        with socket.create_connection((url.hostname, url.port), timeout=60) as connection:
            head = f"POST {url.path}:predict HTTP/1.1\r\nHost: {url.netloc}\r\n"
            head += f"Content-Length: {len(BODY)}\r\nExpect: 100-continue\r\n\r\n"
            connection.sendall(head.encode())
            assert connection.recv(1024).startswith(b"HTTP/1.1 100")
            idle = http.client.HTTPConnection(url.hostname, url.port, timeout=60)
            idle.request("GET", url.path)
            idle.getresponse().read()

            server.process.terminate()
            assert idle.sock.recv(1) == b"", "idle connections close when the shutdown begins"
            idle.close()
            connection.sendall(BODY)
            response = http.client.HTTPResponse(connection)
            response.begin()
            assert json.load(response)["predictions"][0]["action"] == 1
        assert server.process.wait(60) == 0
        assert "Now serving version 3" in server.process.stdout.read()


def test_a_stuck_model_or_client_gets_503_504_and_408(toy_versions, monkeypatch):
    store = ModelStore(toy_versions, print)
    application = RestApi("toy", store, Batcher(1, 1), 1000, timeout=0.2).application()
    release = threading.Event()
    monkeypatch.setattr(store.live.model, "run", lambda *_: release.wait(60))

    async def post(finished=True):
        incoming, sent = asyncio.Queue(), asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": BODY, "more_body": not finished})
        scope = {"type": "http", "method": "POST", "path": "/v1/models/toy:predict", "headers": []}
        handler = asyncio.create_task(application(scope, incoming.get, sent.put))
        start, body = await sent.get(), await sent.get()
        incoming.put_nowait({"type": "http.disconnect"})
        await handler
        return start["status"], json.loads(body["body"])["error"]

    async def scenario():
        return await asyncio.gather(post(), post(), post(finished=False))

    try:
        assert asyncio.run(scenario()) == [
            (504, "the model's answer took over 0.2 s"),
            (503, "the queue of 1 rows is full; try again shortly"),
            (408, "the body took over 0.2 s"),
        ]
    finally:
        release.set()


def test_a_port_in_use_is_named(toy_versions):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"cannot listen on 127.0.0.1 port {port}"):
            serve(ServerConfig(model_base_path=str(toy_versions), rest_api_port=port))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("model_name", "a/b"),
        ("host", ""),
        ("rest_api_port", 70000),
        ("max_batch_size", 0),
        ("file_system_poll_wait_seconds", float("nan")),
    ],
)
def test_a_bad_setting_is_named(tmp_path, name, value):
    with pytest.raises(InputError, match=name):
        ServerConfig(model_base_path=str(tmp_path), **{name: value})


def test_a_visible_gpu_is_named(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [kind])
    details = {"device_name": "Card"}
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)
    assert devices.name() == "GPU:0 (Card)"
