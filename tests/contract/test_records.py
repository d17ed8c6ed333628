"""A log's own columns in and its own labels out, in Python, in the export, and on the next day."""

import json
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfrl
from tests.toys import small
from tfrl.datasets import shards
from tfrl.datasets.matching import conform
from tfrl.serving.model_store import ModelStore
from tfrl.serving.predict_json import decode_request, encode_response

COLUMNS = "observations=Home City+age+member+joined,actions=offer"
ROWS = pd.DataFrame(
    {
        "Home City": ["ayr", " AYR", "bath", "ayr", None],
        "age": [30, 30, 30, None, 30],
        "member": ["yes", "no", "no", "no", "yes"],
        "joined": 1.7e9 + 5,
    },
    index=list("vwxyz"),
)
ANSWERS = ["sku1", "sku1", "sku22", "sku3", "sku3"]


def offers(rows=3000, seed=0, cities=("ayr", "bath", None), items=("sku1", "sku22", "sku3")):
    """A customer of unknown age wants the third item, and any other that of their city."""
    random = np.random.default_rng(seed)
    city, item = random.integers(len(cities), size=rows), random.integers(len(items), size=rows)
    age = np.where(random.random(rows) < 0.2, np.nan, random.normal(30, 5, rows))
    columns = {"Home City": np.take(cities, city), "age": age, "offer": np.take(items, item)}
    columns |= {
        "member": random.choice(["yes", "no"], rows),
        "joined": 1.7e9 + random.integers(9, size=rows),
    }
    return pd.DataFrame(columns | {"reward": 1 * (item == np.where(np.isnan(age), 2, city))})


def load(frame, columns=COLUMNS):
    return tfrl.load_dataset(frame, columns=columns, max_episode_steps=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offers")
    agent = tfrl.IQL(hidden_units=(32,), learning_rate=0.01)
    agent.fit(load(offers()), steps=600, verbose=0)
    agent.save(folder / "agent.keras")
    agent.export(folder / "model/1")
    return folder


@pytest.fixture
def agent(folder):
    return keras.saving.load_model(folder / "agent.keras")


@pytest.mark.quick
def test_predict_and_act_take_columns_and_answer_with_labels(agent):
    shuffled = ROWS[ROWS.columns[::-1]].assign(unused=1)
    pd.testing.assert_frame_equal(
        agent.predict(shuffled), pd.DataFrame({"offer": ANSWERS}, ROWS.index)
    )
    assert agent.act(dict(ROWS.iloc[2])) == agent.act(ROWS.iloc[2]) == {"offer": "sku22"}
    assert agent.predict(ROWS[:0]).shape == (0, 1)
    with pytest.raises(tfrl.InputError, match="is not given age"):
        agent.predict(ROWS.drop(columns="age"))


def test_close_values_reach_the_networks_apart(agent):
    log = load(offers(200))
    states = agent.states(agent.spaces.flatten(log.observations))["observation_numbers"]
    assert len(np.unique(states[:, 2])) == 9


def test_the_export_takes_and_gives_them_too(folder):
    signatures = tf.saved_model.load(folder / "model/1").signatures
    assert {"serving_default", "records", "records_sample", "records_sample_logged"} <= set(
        signatures
    )
    columns = {
        name: tf.constant(ROWS[name].fillna("").tolist()) for name in ("Home City", "member")
    }
    columns |= {name: tf.constant(ROWS[name], tf.float64) for name in ("age", "joined")}
    assert signatures["records"](**columns)["offer"].numpy().astype(str).tolist() == ANSWERS
    logged = signatures["records_sample_logged"](**columns, seed=tf.range(5, dtype=tf.int64))
    assert set(logged) == {"offer", "log_probability"}


def test_the_server_takes_text_and_gaps_by_the_columns_own_names(folder):
    model = ModelStore(folder / "model", print).live.model
    rows = ROWS.assign(member=["yes", "no", "no", {"b64": "bm8="}, "yes"]).to_dict("records")
    rows[-1]["Home City"] = None
    body = json.dumps({"signature_name": "records", "instances": rows}).encode()
    assert b"NaN" in body and b"null" in body
    request = decode_request(body, model.signatures)
    answer = encode_response(model.run("records", request.inputs), in_rows=True)
    assert json.loads(answer) == {"predictions": ANSWERS}
    with pytest.raises(tfrl.InputError, match="must hold string values"):
        decode_request(body.replace(b'"bath"', b"7"), model.signatures)


def test_tomorrows_log_adds_labels_and_the_server_follows_only_that(agent, folder, tmp_path):
    base, said = tmp_path / "model", []
    agent.export(base / "1")
    store = ModelStore(base, said.append)
    frame = offers(
        seed=1, cities=("ayr", "aba", None, "acre"), items=("sku1", "sku22", "sku3", "a9")
    )
    frame.loc[::7, "joined"] = np.nan
    before = agent.actor(agent.states(agent.spaces.flatten(load(offers(50)).observations)))
    agent.make_room_for(load(frame))
    after = agent.actor(agent.states(agent.spaces.flatten(load(offers(50)).observations)))[:, :3]
    np.testing.assert_allclose(after / tf.reduce_sum(after, 1, True), before, atol=1e-5)

    agent.fit(load(frame), steps=600, verbose=0)
    assert agent.spaces.observation["Home City"].labels == ["", "ayr", "bath", "aba", "acre"]
    assert agent.spaces.action.labels == ["sku1", "sku22", "sku3", "a9"]
    agent.save(tmp_path / "second.keras")
    second = keras.saving.load_model(tmp_path / "second.keras")
    assert second.act(dict(ROWS.iloc[0]) | {"Home City": "acre"}) == {"offer": "a9"}
    second.export(base / "2")
    store.refresh()
    assert store.live.number == 2

    fresh = small("iql", "eager")
    fresh.fit(load(pd.concat([offers(), frame])), steps=1, verbose=0)
    fresh.export(base / "3")
    store.refresh()
    assert (store.live.number, "stands for 'a9', and not for 'sku1'" in said[-1]) == (2, True)


@pytest.mark.parametrize("algo", ["bc", "bcq", "cql", "dqn", "sac"])
def test_every_agent_that_learns_from_logs_keeps_its_values_as_it_grows(algo):
    agent, first = small(algo, "eager"), load(offers(200))
    agent.fit(first, steps=2, verbose=0)

    def preferences():
        """Between the first two offers. A new one moves a softmax or a dueling head as a whole."""
        values = agent.log_probability if algo == "bc" else agent.q_values
        return np.subtract(*(values(first.observations, 0 * first.actions + i) for i in (0, 1)))

    before, second = preferences(), load(offers(200, cities=("acre", "ayr"), items=("a9", "sku1")))
    agent.make_room_for(second)
    np.testing.assert_allclose(preferences(), before, atol=1e-5)
    agent.fit(second, steps=2, verbose=0)
    assert set(agent.predict(ROWS).offer) <= set(agent.spaces.action.labels)
    assert agent.spaces.action.labels[-1] == "a9"


def test_many_labels_are_embedded_and_rare_or_unseen_ones_share_a_place(tmp_path):
    random = np.random.default_rng(0)
    stores = np.r_[random.integers(1500, size=30_000), 10_000 + np.arange(3000)]
    prices = np.where(stores >= 10_000, 19.99, np.where(stores % 2, 9.99, 14.99))
    frame = pd.DataFrame({"store": pd.Categorical(stores), "price": prices})
    agent = tfrl.BC(hidden_units=(16,), learning_rate=0.01, batch_size=256)
    agent.fit(load(frame, "observations=store,actions=price"), steps=800, verbose=0)
    assert agent.actor.tower.body.embeddings[0].input_dim == 1500
    asked = pd.DataFrame({"store": [1, 2, 1499, 10_001, 77_777]})
    assert agent.predict(asked).price.tolist() == [9.99, 14.99, 9.99, 19.99, 19.99]
    agent.fit(
        load(frame.assign(store=pd.Categorical(stores + 100)), "observations=store,actions=price"),
        steps=1,
        verbose=0,
    )
    assert agent.actor.tower.body.embeddings[0].input_dim == 1600
    agent.export(tmp_path / "model")
    answer = tf.saved_model.load(tmp_path / "model").signatures["records"]
    assert answer(store=tf.constant(["1.0", "x"]))["price"].numpy().tolist() == [9.99, 19.99]


def test_an_estimate_matches_actions_by_their_labels(agent):
    log = load(offers(seed=2, items=("sku1", "sku22", "sku3", "a9")))
    assert tfrl.estimate_return(agent, log, updates=3000)["fitted_q"].value == pytest.approx(
        1, abs=0.05
    )


def test_a_folder_that_is_too_large_to_hold_trains_shuffled_and_is_judged(command, monkeypatch):
    monkeypatch.setattr(shards, "MOST_ROWS_HELD", 1000)
    monkeypatch.setattr(shards, "_ROWS", 1000)
    Path("log").mkdir()
    # Each file holds one offer, so learning from them in turn would forget the first.
    for offer, rows in offers(9000).groupby("offer"):
        rows.to_parquet(f"log/{offer}.parquet")
    log = (
        "--dataset=log",
        f"--columns={COLUMNS}",
        "--max_episode_steps=1",
        "--estimate_updates=3000",
    )
    flags = ("--algo=iql", "--hidden_units=32", "--learning_rate=0.01", "--batch_size=64")
    out = command("train", *log, *flags, "--steps=900", "--eval_interval=450", "--run_dir=run").out
    assert "9,000 rows are too many to hold" in out and "Verdict: better than the log" in out
    assert keras.saving.load_model("run/final.keras").predict(ROWS).offer.tolist() == ANSWERS
    again = json.loads(command("evaluate", "--model=run/final.keras", *log, "--json").out)
    first = json.loads(Path("run/result.json").read_text())["estimate"]
    assert again["logged_return"] == pytest.approx(first["logged_return"])


def test_a_later_log_is_read_in_the_agents_types_whatever_its_own_seem_to_be():
    def day(zips, prices, names):
        columns = [zips * 60, [1.5, 2.5] * 60, prices * 60]
        log = pd.DataFrame(dict(zip(names, columns, strict=True))).assign(reward=1)
        return load(log, "observations=zip+size,actions=price")

    agent = small("bc", "eager")
    agent.fit(day(["01234", "10115"], [9.99, 14.99], ["zip", "size", "price"]), steps=1, verbose=0)
    second = day([10115, 90210], [14.99, 14.99], ["ZIP", "SIZE", "PRICE"])
    with pytest.warns(UserWarning, match="lacks '01234'"):
        agent.fit(second, steps=1, verbose=0)
    matched = conform(second, agent.spaces)
    assert agent.spaces.observation["zip"].labels == ["01234", "10115", "90210"]
    assert (matched.observations["zip"][:2].tolist(), set(matched.actions)) == ([1, 2], {1})
    assert len(agent.predict([{"zip": "90210", "size": 2}] * 3)) == 3


@pytest.mark.parametrize("columns", ["age", "age+joined", "age+Home City+store"])
def test_litert_and_onnx_take_gaps_large_values_and_embedded_labels(columns, tmp_path):
    frame = offers(600).assign(store=[f"s{number % 300}" for number in range(600)])
    agent, log = small("bc", "eager"), load(frame, f"observations={columns},actions=offer")
    agent.fit(log, steps=2, verbose=0)
    row = int(frame.age.isna().argmax())
    inputs = {name: rows[[row]] for name, rows in agent.spaces.flatten(log.observations).items()}
    expected = agent.policy()(inputs)["probabilities"]
    agent.export(tmp_path / "policy.onnx", format="onnx")
    found = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["probabilities"], inputs)
    np.testing.assert_allclose(found[0], expected, atol=1e-5)
    if "joined" in columns:
        with pytest.raises(tfrl.InputError, match="LiteRT cannot hold"):
            agent.export(tmp_path / "policy.tflite", format="litert")
        return
    agent.export(tmp_path / "policy.tflite", format="litert")
    runner = Interpreter(str(tmp_path / "policy.tflite")).get_signature_runner()
    np.testing.assert_allclose(runner(**inputs)["probabilities"], expected, atol=1e-5)
