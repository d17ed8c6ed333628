"""Masks on the choices of a nested action, from environments and logs to every export."""

import json

import gymnasium
import jax.numpy as jnp
import keras
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import tfrl
from tests.toys import random_log, small
from tfrl.datasets.saving import save_dataset
from tfrl.serving.saved_policy import SavedPolicy
from tfrl.spaces.masks import flatten_mask, sampling_mask
from tfrl.spaces.spaces import Spaces

SEEN = Box(-1, 1, (1,))
# Out of order, so that a mask read in the wrong order forbids other choices.
SHOP = Dict([("tool", Discrete(3, start=1)), ("force", Box(0, 10, (1,))), ("arm", Discrete(2))])
ONE_TOOL = Dict([("tool", Discrete(3, start=1)), ("force", Box(0, 10, (1,)))])
EVERY_KIND = Tuple(
    [Box(0, 1, (1,)), MultiBinary(3), Dict(grid=MultiDiscrete([[2, 3]]), key=Discrete(2))]
)
TOOLS = np.eye(3, dtype=np.int8)


class Shop(gymnasium.Env):
    """Allows one tool, which changes every step. The mask is in the `info` or the observation."""

    action_space = SHOP

    def __init__(self, observed=False):
        self.observed = observed
        mask = Dict(tool=MultiBinary(3))
        self.observation_space = Dict(x=SEEN, action_mask=mask) if observed else SEEN

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.free, seen = self.np_random.integers(3), self.np_random.uniform(-1, 1, 1).astype("f")
        mask = {"tool": TOOLS[self.free]}
        if self.observed:
            return {"x": seen, "action_mask": mask}, {}
        return seen, {"action_mask": mask | {"force": None, "arm": None}}

    def step(self, action):
        assert SHOP.contains(action) and action["tool"] == 1 + self.free
        seen, info = self.reset()
        return seen, float(action["arm"]), self.np_random.random() < 0.4, False, info


class TensorShop(tfrl.TensorEnv):
    """Pays 1 for the one tool that is allowed."""

    observation_space, action_space = SEEN, SHOP

    def reset(self, seeds):
        return tfrl.noise.uniform(seeds, 1, -1.0, 1.0)

    def step(self, state, action, seeds):
        is_free = action["tool"] == 1 + 2 * tf.cast(state[:, 0] > 0, tf.int64)
        return state, tf.cast(is_free, tf.float32), tf.ones_like(is_free)

    def action_mask(self, state):
        return {"tool": tf.one_hot(2 * tf.cast(state[:, 0] > 0, tf.int32), 3), "force": None}


def jax_shop():
    def step(state, action, key):
        return state, action["tool"] == 2, True

    def mask(state):
        return {"tool": jnp.arange(3) == 1, "force": None}

    return tfrl.JaxEnv(lambda key: jnp.zeros(1), step, SEEN, SHOP, action_mask=mask)


def vector_shop(mode):
    return gymnasium.vector.SyncVectorEnv([Shop] * 2, autoreset_mode=mode)


def test_a_mask_is_read_as_gymnasium_reads_it():
    grid = ((np.int8([0, 1]), np.int8([1, 0, 1])),)
    mask = (None, np.int8([0, 1, 2]), {"grid": grid, "key": None})
    row = flatten_mask(EVERY_KIND, mask)
    assert row.tolist() == [1, 0, 0, 1, 1, 1, 0, 1, 1, 0, 1, 1, 1]
    EVERY_KIND.seed(0)
    samples = [EVERY_KIND.sample(each) for each in [mask, sampling_mask(EVERY_KIND, row)] * 30]
    codec = Spaces(SEEN, EVERY_KIND).actions
    drawn = np.concatenate([codec.encode(codec.from_env(each)) for each in samples])
    assert drawn[::2, :13].any(axis=0).tolist() == drawn[1::2, :13].any(axis=0).tolist()
    assert drawn[:, :13].any(axis=0).tolist() == row.tolist()
    batch = tf.nest.map_structure(lambda x: x if x is None else tf.stack([x, x]), mask)
    assert flatten_mask(EVERY_KIND, batch, (2,), tf).numpy().tolist() == [row.tolist()] * 2


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ({"tools": TOOLS[0]}, r"has the keys \['tools'\]"),
        ({"force": [1]}, r"Amounts cannot be masked, so action_mask\['force'\]"),
        ({"tool": [1, 0], "arm": [1, 1, 1]}, r"Expected 2 values in action_mask\['arm'\], got 3"),
        ({"tool": [0, 0, 0]}, "allows no action in one of its parts"),
        ({"tool": [0, 2, 0]}, "must hold 1 for each"),
        ({"tool": "all"}, "to hold numbers"),
        (np.ones(5, bool), "nothing says which key"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(mask, message):
    class Wrong(Shop):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"action_mask": mask}

    with pytest.raises(tfrl.InputError, match=message):
        random_log(Wrong, 1)


def test_an_observed_mask_with_other_keys_is_refused():
    with pytest.raises(tfrl.InputError, match=r"has the keys \['tools'\]"):
        small("ppo").build((Dict(action_mask=Dict(tools=MultiBinary(5))), SHOP))


@pytest.mark.parametrize(
    ("algo", "env"),
    [
        ("ppo-memory", Shop),
        ("cvae", lambda: Shop(observed=True)),
        ("iql", tfrl.EnvConfig(Shop, {"observed": True}, frame_stack=2)),
        ("reinforce", lambda: vector_shop("NextStep")),
        ("a2c", lambda: vector_shop("SameStep")),
    ],
)
def test_no_forbidden_choice_is_made(algo, env):
    agent = small(algo, "eager")
    agent.fit(env() if algo in ("reinforce", "a2c") else env, steps=16, verbose=0)
    assert agent.spaces.masked
    assert np.isfinite(np.concatenate([np.ravel(each) for each in agent.get_weights()])).all()


@pytest.mark.parametrize("make", [TensorShop, jax_shop])
def test_a_compiled_environment_masks_its_choices(make):
    agent = small("a2c", "eager")
    assert agent.fit(make(), steps=16, verbose=0).history["return"] == [1]
    assert agent.evaluate(make(), episodes=4, sample=True) == 1
    assert random_log(make(), 6).rewards.tolist() == [1] * 6


@pytest.fixture(scope="module")
def sac():
    agent = small("sac", "eager", atoms=5)
    agent.fit(Shop, steps=16, verbose=0)
    return agent


def test_act_and_predict_take_a_mask_in_the_actions_structure(sac):
    seen = np.zeros((3, 1))
    rows = [{"tool": each, "force": None} for each in TOOLS]
    for masks in ({"tool": TOOLS}, rows, np.c_[np.ones((3, 2)), TOOLS]):
        assert sac.predict(seen, action_mask=masks)["tool"].tolist() == [1, 2, 3]
    assert [sac.act([0.0], each, sample=True)["tool"] for each in rows] == [1, 2, 3]
    assert sac(seen)["tool"].numpy().tolist() == sac.predict(seen)["tool"].tolist()
    with pytest.raises(tfrl.InputError, match="to have 3 rows"):
        sac.predict(seen, action_mask={"tool": TOOLS[:2]})


def test_sac_shows_its_values_and_probabilities(sac):
    seen, mask = np.zeros((3, 1)), {"tool": [[1, 1, 0]] * 3, "arm": [[0, 1]] * 3}
    actions = {"tool": [1, 2, 3], "arm": [1] * 3, "force": [[4.0]] * 3}
    values = sac.q_values(seen, actions, action_mask=mask)
    assert np.isfinite(values[:2]).all() and values[0] != values[1] and values[2] == -np.inf
    greedy = sac.predict(seen, action_mask=mask)
    np.testing.assert_allclose(
        sac.value(seen, action_mask=mask), sac.q_values(seen, greedy), atol=1e-6
    )

    # Over both allowed tools and every force, the density adds up to 1.
    forces = np.tile(np.linspace(0.005, 9.995, 1000), 3)[:, None]
    actions = {"tool": np.repeat([1, 2, 3], 1000), "arm": [1] * 3000, "force": forces}
    mask = {key: np.tile(rows, (1000, 1)) for key, rows in mask.items()}
    logs = sac.log_probability(np.zeros((3000, 1)), actions, action_mask=mask)
    assert np.exp(logs).sum() / 100 == pytest.approx(1, abs=0.02)


def test_q_values_are_for_every_choice_only_where_there_is_no_amount():
    choosing, mixing = small("sac"), small("sac")
    choosing.build(Spaces(SEEN, Discrete(3, start=1), masked=True))
    values = choosing.q_values([[0.5]], action_mask=[[1, 0, 1]])
    np.testing.assert_allclose(values[0, ::2], choosing.q_values([[0.5]] * 2, [1, 3]), atol=1e-6)
    assert values[0, 1] == -np.inf
    mixing.build((SEEN, ONE_TOOL))
    with pytest.raises(tfrl.InputError, match="needs `actions`"):
        mixing.q_values([[0.5]])


@pytest.mark.parametrize("observed", [False, True])
def test_the_file_and_every_export_obey_the_mask(sac, observed, tmp_path):
    seen = np.float32([[-1], [0], [1]])
    agent, inputs = sac, {"observation": seen, "action_mask": np.c_[np.ones((3, 2)), TOOLS] > 0}
    arguments = {"x": seen, "action_mask": {"tool": TOOLS}}
    if observed:
        agent, arguments = small("bc"), {"x": arguments}
        inputs = {"observation_x": seen, "observation_action_mask_tool": TOOLS}
        agent.build(Shop(observed=True))
    agent.save(tmp_path / "agent.keras")
    loaded = keras.saving.load_model(tmp_path / "agent.keras")
    for name in ("tf_saved_model", "litert", "onnx"):
        loaded.export(tmp_path / name, format=name)
    expected = agent.spaces.actions.flatten(agent.predict(**arguments))
    assert expected["action_tool"].tolist() == [1, 2, 3]

    small_device = Interpreter(str(tmp_path / "litert")).get_signature_runner()
    rows = [small_device(**{k: v[[row]] for k, v in inputs.items()}) for row in range(3)]
    by_onnx = onnxruntime.InferenceSession(tmp_path / "onnx").run(list(expected), inputs)
    for found in (
        SavedPolicy(tmp_path / "tf_saved_model")(inputs),
        {name: np.concatenate([row[name] for row in rows]) for name in expected},
        dict(zip(expected, by_onnx, strict=True)),
    ):
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, atol=1e-5)
    drawn = SavedPolicy(tmp_path / "tf_saved_model", "sample_logged")(inputs | {"seed": [1, 2, 3]})
    assert drawn["action_tool"].tolist() == [1, 2, 3]


# PPO scales the choices in its observations, and SAC's layers have unit norms.
@pytest.mark.parametrize(
    ("space", "algos"),
    [
        (SHOP, "ppo sac iql"),
        (SHOP, "sac bc ppo"),
        (Discrete(4), "sac ppo"),
        (Discrete(4), "bc sac"),
    ],
)
def test_a_policy_passes_between_the_algorithms(space, algos):
    spaces = Spaces(Dict(day=Discrete(5), x=SEEN), space, masked=True)
    seen = {"day": np.arange(5), "x": np.linspace(-1, 1, 5)[:, None]}
    source, *others = map(small, algos.split())
    source.build(spaces)
    random = np.random.default_rng(0)
    source.actor.set_weights([random.normal(0, 0.4, w.shape) for w in source.actor.weights])
    expected = spaces.actions.flatten(source.predict(seen))
    for agent in others:
        agent.init_from(source)
        for name, found in spaces.actions.flatten(agent.predict(seen)).items():
            np.testing.assert_allclose(found, expected[name], atol=1e-3)
        source = agent


def test_a_setting_that_does_nothing_here_does_not_stop_a_transfer():
    source, agent = small("bc"), small("ppo", activation="relu")
    for each in (source, agent):
        each.build((SEEN, SHOP))
    assert source.config.scale_choices != agent.config.scale_choices
    agent.init_from(source)
    np.testing.assert_equal(agent.act([0.5]), source.act([0.5]))


@pytest.mark.parametrize("name", ["log.npz", "log.h5", "log.csv", "log.parquet", "minari/log-v0"])
def test_a_log_keeps_its_masks_and_probabilities(name, tmp_path):
    log = random_log(Shop, 12)
    save_dataset(log, tmp_path / name)
    for env in (None, Shop):
        read = tfrl.load_dataset(tmp_path / name, env=env)
        np.testing.assert_equal(read.actions, log.actions)
        np.testing.assert_equal(
            read.action_masks, np.c_[np.ones((12, 2)), TOOLS[log.actions["tool"] - 1]]
        )
        np.testing.assert_allclose(read.action_probabilities, 1 / 2 / 10)


def table(**columns):
    force = [0.5, 2.0, 9.5, 4.0]
    return pd.DataFrame({"obs": force, "force": force, "reward": 1.0, "done": 1, **columns})


def test_a_tables_choices_and_amounts_are_told_apart():
    text, numbers = table(tool=["saw", "awl"] * 2), table(tool=[1, 3] * 2)
    roles = {"columns": "actions=tool+force"}
    log = tfrl.load_dataset(text, **roles)
    assert log.action_space == Dict(tool=Discrete(2), force=Box(0.5, 9.5, (1,)))
    assert log.actions["tool"].tolist() == [1, 0] * 2
    assert "tool: 0='awl', 1='saw'" in log.describe()
    log = tfrl.load_dataset(numbers, **roles, action_type="mixed", action_range=(0, 10))
    assert log.action_space == ONE_TOOL
    for env in (None, Spaces(Box(0, 10, (1,)), Dict(force=Box(0, 10, (1,)), tool=Discrete(3)))):
        log = tfrl.load_dataset(text, **roles, env=env, action_labels="saw,file,awl")
        assert log.actions["tool"].tolist() == [0, 2] * 2
    with pytest.raises(tfrl.InputError, match="none is a choice"):
        tfrl.load_dataset(table(tool=[0.5, 3] * 2), **roles, action_type="mixed")


def test_a_tables_masks_are_matched_by_key():
    masks = {f"action_mask.tool_{i}": each for i, each in enumerate(TOOLS[[0, 2] * 2].T)}
    frame = table(tool=[1, 3] * 2, arm=[0, 1] * 2, **masks)
    options = {"columns": "actions=force+arm+tool", "env": Spaces(Box(0, 10, (1,)), SHOP)}
    log = tfrl.load_dataset(frame, **options)
    assert log.action_masks[:2].tolist() == [[1, 1, 1, 0, 0], [1, 1, 0, 0, 1]]
    assert (
        tfrl.load_dataset(frame, columns="actions=tool+force").action_space["tool"] == SHOP["tool"]
    )
    with pytest.raises(tfrl.InputError, match=r"forbids the action taken, \{'tool': 2"):
        tfrl.load_dataset(frame.assign(tool=2), **options)
    with pytest.raises(tfrl.InputError, match="nothing says which key"):
        tfrl.load_dataset(table(tool=1, arm=0, action_mask=[[1] * 5] * 4), **options)


def logged(rows=600):
    """Random decisions. The last tool pays the most but is seldom allowed, and force pays."""
    random = np.random.default_rng(0)
    has_last = random.random(rows) < 0.5
    tool, force = 1 + random.integers(2 + has_last), random.uniform(0, 10, (rows, 1))
    return tfrl.Dataset(
        observations=np.zeros((rows, 1)),
        actions={"tool": tool, "force": force},
        rewards=tool + force[:, 0] / 5,
        next_observations=np.zeros((rows, 1)),
        terminated=np.ones(rows),
        truncated=np.zeros(rows),
        observation_space=SEEN,
        action_space=ONE_TOOL,
        action_masks={"tool": np.c_[np.ones((rows, 2)), has_last]},
        action_probabilities=0.1 / (2 + has_last),
    )


def test_iql_improves_on_a_mixed_log_and_the_log_says_by_how_much():
    agent, log = small("iql", "graph", learning_rate=0.02, batch_size=64, beta=3.0), logged()
    agent.fit(log, steps=300, verbose=0)
    actions = agent.predict(log.observations, action_mask=log.action_masks)
    np.testing.assert_array_equal(actions["tool"], 2 + log.action_masks[:, 2])
    assert actions["force"].min() > 6
    estimates = tfrl.estimate_return(agent, log, updates=3000, include_trained=True)
    truth = np.mean(actions["tool"] + actions["force"][:, 0] / 5)
    assert estimates["fitted_q"].value == pytest.approx(truth, abs=0.2)
    assert estimates.verdict == "better than the log"


def test_a_stream_gives_a_mixed_action_its_mask():
    fields = ("observations", "actions", "rewards", "next_observations", "terminated")
    log, agent = vars(logged(40)), small("bc", "eager")
    rows = {name: log[name] for name in (*fields, "action_masks", "next_action_masks")}
    rows["actions"] = {"tool": log["actions"]["tool"] - 1, "force": log["actions"]["force"][:, 0]}
    agent.fit(tf.data.Dataset.from_tensor_slices(rows), steps=1, verbose=0)
    assert agent.spaces.masked and agent.spaces.actions.choices == (3,)


def test_the_commands_train_collect_and_learn_from_the_log(command):
    env, quick = f"--env={__name__}:Shop", ("--nojit_compile", "--eval_episodes=0")
    sizes = ("--hidden_units=4", "--batch_size=4", "--final_episodes=1", "--steps=8", *quick)
    sac = ("--algo=sac", "--warmup_steps=4", "--atoms=1", "--choice_entropy=0.5")
    assert command("train", env, *sac, *sizes, "--run_dir=run", "--export_dir=sac").status == 0
    logging = ("--model=sac", "--trust", "--sample", "--steps=12", "--out=log.csv")
    assert command("collect", *logging).status == 0
    log = tfrl.load_dataset("log.csv")
    expected = tfrl.load_agent("run/final.keras").log_probability(
        log.observations, log.actions, action_mask=log.action_masks
    )
    np.testing.assert_allclose(np.log(log.action_probabilities), expected, atol=1e-3)
    assert (
        command("train", "--algo=iql", "--dataset=log.csv", *sizes, "--export_dir=iql").status == 0
    )
    scored = command("evaluate", "--model=iql", env, "--episodes=2", "--json")
    assert json.loads(scored.out)["return"] >= 0
