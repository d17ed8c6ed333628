"""Sequence observations: a varying number of items, from the environment to every export."""

import itertools
import json

import gymnasium
import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence, Text, Tuple

import tfrl
from tests.toys import Strict, actions_for, random_log, small
from tfrl.datasets.saving import save_dataset
from tfrl.serving.saved_policy import SavedPolicy
from tfrl.spaces.sequences import pad, padded

POINT = Box(5, 9, (2,))
JOB = Dict(kind=Discrete(3, start=1), size=Box(5, 9, ()))
SHOP = Dict(clock=Box(-1, 1, (1,)), jobs=Sequence(JOB))
JOBS = [{"kind": kind, "size": size} for kind, size in [(1, 5.5), (3, 8.0), (2, 6.0), (3, 7.0)]]


class Items(Strict):
    """Each Sequence holds from none to `most` items."""

    def __init__(self, space=SHOP, algo=None, most=3):
        super().__init__(space, actions_for(algo))
        self.most = most

    def observe(self):
        def sample(space):
            if isinstance(space, Dict):
                return {key: sample(part) for key, part in space.items()}
            if isinstance(space, Tuple):
                return tuple(map(sample, space))
            if not isinstance(space, Sequence):
                return space.sample()
            if space.stack and not count:  # Gymnasium cannot sample this.
                return gymnasium.vector.utils.create_empty_array(space.feature_space, 0)
            return space.sample((count, None))

        count = int(self.np_random.integers(self.most + 1))
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return sample(self.observation_space)


class Farthest(tfrl.TensorEnv):
    """One step, which pays 1 for the side of 100 that the item farthest from it lies on."""

    observation_space, action_space = Sequence(Box(90, 110, ())), Discrete(2)

    def __init__(self, fewest, most):
        self.fewest, self.most = fewest, most

    def reset(self, seeds):
        draws = tfrl.noise.uniform(seeds, 10, 0.0, 1.0)
        count = self.fewest + tf.floor(draws[:, :1] * (self.most - self.fewest + 1))
        present = tf.cast(tf.range(9.0) < count, tf.float32)
        return (20 * draws[:, 1:] - 10) * present, present

    def step(self, state, action, seeds):
        is_right = tf.reduce_max(state[0], axis=1) > -tf.reduce_min(state[0], axis=1)
        return state, tf.cast(is_right == (action == 1), tf.float32), tf.ones_like(is_right)

    def observe(self, state):
        return {"items": 100 + state[0], "mask": state[1]}


def shop(algo=None, space=SHOP, **options):
    return tfrl.EnvConfig(Items, {"space": space, "algo": algo}, **{"max_items": 5} | options)


def built(algo="ppo", space=SHOP, **settings):
    agent = small(algo, "eager", **settings)
    agent.build(shop(algo, space))
    return agent


@pytest.fixture(scope="module")
def trained():
    agent = small("a2c", "eager", learning_rate=0.01)
    agent.fit(shop(), steps=16, verbose=0)
    return agent


def test_a_policy_that_saw_three_items_works_on_nine():
    agent = tfrl.A2C(num_envs=32, rollout_steps=2)
    few, many = (tfrl.EnvConfig(Farthest(*counts), max_items=9) for counts in [(1, 3), (9, 9)])
    history = agent.fit(few, steps=32_000, validation_data=many, validation_episodes=400, verbose=0)
    # The first three of the nine items alone would give 0.67.
    assert history.history["val_return"][0] > 0.8
    assert agent.act([99, 101, 102, 98, 103, 97, 100, 101, 91]) == 0
    assert agent.predict([[99] * 8 + [109], [92], np.float32([97, 108])]).tolist() == [1, 0, 1]
    moments = agent.preprocessor.moments["observation_items"]
    assert (float(moments.mean), float(moments.variance)) == pytest.approx((100, 100 / 3), abs=0.5)


@pytest.mark.parametrize("algo", ["ppo-memory", "trpo", "rdpg"])
def test_memories_and_second_derivatives_go_through_items(algo):
    agent = built(algo)
    before = {name: each.flat_weights() for name, each in agent.networks.items()}
    agent.fit(shop(algo), steps=16, verbose=0)
    for name, network in agent.networks.items():
        assert np.isfinite(weights := network.flat_weights()).all()
        assert np.any(weights != before[name]), name
    assert actions_for(algo).contains(agent.act({"clock": [0.0], "jobs": JOBS}))


@pytest.mark.parametrize(
    "space",
    [
        Sequence(POINT, stack=True),
        Sequence(Discrete(4, start=2), stack=True),
        Sequence(JOB, stack=True),
        Sequence(Tuple([POINT, MultiBinary(2)]), stack=True),
        Sequence(Box(0, 255, (8, 8), np.uint8)),
        Tuple([Sequence(Tuple([POINT, Discrete(2)])), Dict(more=Sequence(POINT))]),
    ],
    ids=str,
)
def test_act_takes_what_the_environment_gives(space):
    agent, env = built(space=space), Items(space, most=5)
    log = random_log(tfrl.EnvConfig(lambda: Items(space, most=5), max_items=5), 5)
    seen = [env.reset(seed=0)[0], *(env.step(np.float32([0]))[0] for _ in range(4))]
    actions = np.array([agent.act(each) for each in seen])
    np.testing.assert_allclose(actions, agent.predict(log.observations), atol=1e-7)
    assert len(np.unique(actions)) > 2
    if isinstance(space, Sequence):
        np.testing.assert_allclose(agent.predict(seen), actions, atol=1e-7)
        assert agent.predict([]).shape == (0, 1)


def test_order_and_padding_do_not_count_and_the_items_and_their_number_do(trained):
    orders = list(itertools.permutations(JOBS))
    others = [JOBS[:3], JOBS[:1], JOBS[:1] * 2, []]
    values = trained.value({"clock": [[0.5]] * 28, "jobs": orders + others})
    np.testing.assert_allclose(values[:24], values[0], rtol=1e-5)
    assert np.diff(np.sort(values[23:])).min() > 1e-4

    items = {"kind": [[2, 1, 3, 3, 2]], "size": [[1e6, 5.5, -4.0, 8.0, 6.0]]}
    scattered = {"clock": [[0.5]], "jobs": {"items": items, "mask": [[0, 1, 0, 1, 1]]}}
    np.testing.assert_allclose(trained.value(scattered), values[24], rtol=1e-5)


def test_an_own_body_gets_the_items_and_their_mask():
    seen = []

    class Sums(keras.Model):
        def call(self, states):
            seen.append(states)
            return keras.ops.sum(states["observation_jobs_items_kind"], axis=1)

    agent = built(bodies={"critic": Sums()}, normalize_observations=False)
    agent.value({"clock": [[0.5]], "jobs": [JOBS[:2]]})
    assert {name: states.numpy().tolist() for name, states in seen[-1].items()} == {
        "observation_clock": [[0.5]],
        "observation_jobs_items_kind": [[[1, 0, 0], [0, 0, 1], *[[0, 0, 0]] * 3]],
        "observation_jobs_items_size": [[5.5, 8, 0, 0, 0]],
        "observation_jobs_mask": [[1, 1, 0, 0, 0]],
    }


def test_a_feature_that_no_item_varied_in_does_no_harm():
    space = Sequence(Box(np.float32([0, 7]), np.float32([1, 7])))
    agent = small("a2c", "eager")
    agent.fit(shop(space=space), steps=16, verbose=0)
    assert agent.act([[0.5, 7]]) == agent.act([[0.5, 7.5]]) != agent.act([[0.9, 7]])


def test_the_file_and_every_export_act_as_the_agent_does(trained, tmp_path):
    seen = {"clock": [[0.1], [0.2], [0.3]], "jobs": [JOBS, [], JOBS[1:2]]}
    expected = trained.predict(seen)
    listed = [dict(zip(seen, row, strict=True)) for row in zip(*seen.values(), strict=True)]
    np.testing.assert_array_equal(trained.predict(listed), expected)
    trained.save(tmp_path / "agent.keras")
    loaded = keras.saving.load_model(tmp_path / "agent.keras")
    np.testing.assert_array_equal(loaded.predict(seen), expected)

    inputs = {
        "observation_clock": np.float32(seen["clock"]),
        "observation_jobs_items_kind": np.int64([[1, 3, 2, 3, 1], [1] * 5, [3] * 5]),
        "observation_jobs_items_size": np.float32([[5.5, 8, 6, 7, 0], [0] * 5, [8, 0, 0, 0, 0]]),
        "observation_jobs_mask": np.int8([[1, 1, 1, 1, 0], [0] * 5, [1, 0, 0, 0, 0]]),
    }
    for name in ("tf_saved_model", "litert", "onnx"):
        loaded.export(tmp_path / name, format=name)
    small_device = Interpreter(str(tmp_path / "litert")).get_signature_runner()
    rows = [small_device(**{k: v[[row]] for k, v in inputs.items()}) for row in range(3)]
    for found in (
        SavedPolicy(tmp_path / "tf_saved_model")(inputs)["action"],
        np.concatenate([row["action"] for row in rows]),
        onnxruntime.InferenceSession(tmp_path / "onnx").run(["action"], inputs)[0],
    ):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_an_agent_pads_any_later_environment_as_it_was_trained(trained):
    expected = trained.evaluate(shop(), episodes=2)
    for env in (Items, Items(), tfrl.EnvConfig(Items, max_episode_steps=9)):
        assert trained.evaluate(env, episodes=2) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(tfrl.InputError, match=r"max_items=5.*max_items=6"):
        trained.evaluate(shop(max_items=6))


def test_an_environment_object_is_padded_and_keeps_its_loop():
    agent, env = small("a2c", "eager"), Items()
    agent.fit(tfrl.EnvConfig(env, max_items=4), steps=4, verbose=0)
    loop = agent.trainer.loop
    agent.fit(env, steps=4, verbose=0)
    assert agent.trainer.loop is loop and len(env.taken) == 8


def test_a_resumed_run_ends_as_a_whole_one_does(tmp_path):
    def run(epochs, folder):
        agent = small("dqn", "eager", warmup_steps=4)
        env = tfrl.EnvConfig(Farthest(1, 3), max_items=9)
        stop = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda epoch, _: setattr(agent, "stop_training", epoch + 1 == epochs)
        )
        agent.fit(env, steps=16, epochs=2, callbacks=[tfrl.Resume(folder), stop], verbose=0)
        return agent.get_weights()

    run(1, tmp_path / "cut")
    np.testing.assert_equal(run(2, tmp_path / "cut"), run(2, tmp_path / "whole"))


def test_the_commands_take_sets_and_critic_only_keys(command):
    env = (f"--env={__name__}:Items", "--max_items=4", "--critic_only=clock", "--nojit_compile")
    sizes = ("--steps=16", "--num_envs=2", "--rollout_steps=4", "--final_episodes=1")
    places = ("--eval_episodes=0", "--run_dir=run", "--export_dir=models")
    assert command("train", "--algo=a2c", *env, *sizes, *places).status == 0
    assert "observation_clock" not in SavedPolicy("models").inputs
    scored = command("evaluate", "--model=models", "--episodes=2", "--json", "--trust")
    expected = tfrl.load_agent("run/final.keras").evaluate(Items, episodes=2)
    assert json.loads(scored.out)["return"] == pytest.approx(expected, abs=1e-5)
    assert command("collect", "--model=models", "--trust", "--steps=4", "--out=log.npz").status == 0
    assert tfrl.load_dataset("log.npz").observations["jobs"]["mask"].shape == (4, 4)


@pytest.mark.parametrize("name", ["log.npz", "log.h5", "log.csv", "log.parquet", "minari/log-v0"])
def test_a_log_keeps_its_sets(name, tmp_path):
    log = random_log(shop(), 20)
    save_dataset(log, tmp_path / name)
    for env in (None, shop()):
        read = tfrl.load_dataset(tmp_path / name, env=env)
        assert read.observation_space["jobs"].max_items == 5
        np.testing.assert_equal(read.observations, log.observations)


def test_an_offline_agent_learns_from_logged_items():
    agent, log = small("iql", "eager"), random_log(shop(), 40)
    agent.fit(log, steps=2, verbose=0)
    jobs = log.observations["jobs"]
    mean = agent.preprocessor.moments["observation_jobs_items_size"].mean
    assert float(mean) == pytest.approx(jobs["items"]["size"][jobs["mask"] == 1].mean())
    assert np.isfinite(agent.evaluate(Items, episodes=1))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Items, r"observation\['jobs'\] is a Sequence, so it needs `max_items`"),
        (Farthest(1, 3), "needs `max_items`"),
        (shop(max_items=2), r"observation\['jobs'\] holds 3 items, and `max_items` is 2"),
        (shop(frame_stack=2), "`frame_stack` cannot follow the items"),
        (shop(space=POINT), "`max_items` pads a Sequence"),
        (shop(space=Sequence(Dict(inner=Sequence(POINT)))), "cannot hold a Sequence"),
        (shop(space=Sequence(Text(3))), "not Text"),
        (
            tfrl.EnvConfig(lambda: gymnasium.vector.SyncVectorEnv([Items]), max_items=5),
            "not a VectorEnv",
        ),
    ],
)
def test_what_cannot_be_padded_is_refused_by_name(env, message):
    with pytest.raises(tfrl.InputError, match=message):
        small("a2c", "eager").fit(env, steps=64, verbose=0)


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        (JOBS * 2, "holds 8 items, and `max_items` is 5"),
        ([{"kind": 1}], "KeyError"),
        (JOBS[0], "to list items"),
        (7, "to list items"),
        ([{"kind": 1, "size": [6, 7]}], r"shape \(1, 2\)"),
        ([{"kind": 1.5, "size": 6}], "holds 1.5"),
        ([{"kind": 1, "size": np.nan}], "finite"),
    ],
)
def test_act_refuses_items_that_do_not_fit(trained, jobs, message):
    with pytest.raises(tfrl.InputError, match=message):
        trained.act({"clock": [0.0], "jobs": jobs})


def test_padding_lies_inside_the_space():
    space = padded(Sequence(Dict(JOB.spaces | {"debt": Box(-9, -5, (2,))})), 3)
    assert space.contains(pad(space, ()))
