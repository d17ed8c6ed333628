"""Every registered agent, with the bodies and torsos that users bring."""

import functools

import keras
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from keras import layers

import tfrl
from tests.toys import OFFLINE, ON_POLICY, Strict, small, source
from tfrl.agent.loading import load_agent
from tfrl.agent.registry import AGENTS
from tfrl.runtime import devices
from tfrl.serving.saved_policy import SavedPolicy

# No layer of the small agents has this width, so a shape picks out every copy of a body's weight.
WIDTH = 7
KERNEL = (3, WIDTH)
RATE, L2 = 0.05, 0.5
OBSERVATIONS = np.random.default_rng(0).uniform(-1, 1, (8, 3)).astype("f")
ENSEMBLES = [algo for algo, kind in AGENTS.items() if "critics" in kind.config_class.options()]
# With these, `update` steps every network's optimizer once.
_ONE_STEP = {
    "optimizer": "sgd",
    "learning_rate": RATE,
    "max_gradient_norm": None,
    "update_epochs": 1,
    "critic_epochs": 1,
    "policy_updates": 1,
    "actor_interval": 1,
    "target_interval": 1,
    "warmup_steps": 0,
}


@functools.cache
def action_space_of(algo):
    try:
        small(algo).build(Strict())
    except tfrl.InputError:
        return Discrete(3)
    return Strict().action_space


@functools.cache
def body_names(algo):
    agent = small(algo)
    agent.build(Strict(action_space=action_space_of(algo)))
    return [name for name, network in agent.networks.items() if network.has_body]


def stepwise(algo, how="eager", **settings):
    options = AGENTS[algo].config_class.options()
    return small(algo, how, **{k: v for k, v in _ONE_STEP.items() if k in options} | settings)


def update(agent, algo, env, count=1, **arguments):
    """`count` updates on one environment, in an epoch each."""
    steps = 1 if algo in OFFLINE else 4
    arguments |= {"steps": count * steps, "epochs": count, "verbose": 0}
    return agent.fit(source(algo, env, 20), **arguments).history


def actions_of(agent, observations=OBSERVATIONS):
    found = agent.predict(observations)
    return found[0] if isinstance(found, tuple) else found


def shaped(model, shape):
    return [weight for weight in model.weights if tuple(weight.shape) == shape]


def flat(model):
    return np.concatenate([np.ravel(weight) for weight in model.get_weights()])


def built(*stack):
    """A body that has weights, which are the same each time."""
    body, random = keras.Sequential([keras.Input((3,)), *stack]), np.random.default_rng(1)
    for kernel in shaped(body, KERNEL):
        kernel.assign(random.uniform(-1, 1, KERNEL))
    return body


def with_constant(algo, value):
    """An environment whose last feature is always `value`."""
    low, high = np.float32([[-1, -1, value], [1, 1, value]])
    return Strict(Box(low, high), action_space_of(algo))


@keras.saving.register_keras_serializable("tests")
class Gain(keras.Layer):
    def __init__(self, start, **arguments):
        super().__init__(**arguments)
        self.start = start

    def build(self, shape):
        start = keras.initializers.Constant(self.start)
        self.gain = self.add_weight(shape=(1, shape[-1]), initializer=start, name="gain")

    def call(self, inputs):
        return keras.ops.tanh(self.gain * inputs)

    def get_config(self):
        return super().get_config() | {"start": self.start}


# A pretrained body.


def frozen_body():
    body = built(layers.Dense(WIDTH, "tanh"), layers.BatchNormalization())
    body.set_weights([np.full(weight.shape, 0.123) for weight in body.weights])
    body.trainable = False
    return body


@pytest.mark.parametrize("algo", AGENTS)
def test_a_frozen_body_stays_as_it_is_in_every_member_and_target(algo):
    names, env = body_names(algo), Strict(action_space=action_space_of(algo))
    members = {"critics": 2} if algo in ENSEMBLES else {}
    agent = stepwise(algo, bodies={name: frozen_body() for name in names}, **members)
    agent.build(env)
    before = {name: flat(agent.networks[name]) for name in names}
    update(agent, algo, env)

    assert all(np.any(flat(agent.networks[name]) != before[name]) for name in names)
    for name in ("critic", "target_critic"):
        if members and hasattr(agent, name):
            assert len(shaped(getattr(agent, name), KERNEL)) == 2
    assert len(shaped(agent, KERNEL)) >= len(names)
    for weight in shaped(agent, KERNEL) + shaped(agent, (WIDTH,)):
        np.testing.assert_array_equal(weight, np.float32(0.123), weight.path)


@pytest.mark.parametrize("algo", ENSEMBLES)
def test_every_member_starts_from_a_body_that_has_weights_and_then_goes_its_own_way(algo):
    body, env = built(layers.Dense(WIDTH, "tanh")), Strict(action_space=action_space_of(algo))
    start, agent = body.get_weights()[0], stepwise(algo, bodies={"critic": body}, critics=2)
    agent.build(env)
    for kernel in shaped(agent, KERNEL):
        np.testing.assert_array_equal(kernel, start)
    update(agent, algo, env)
    first, second = (shaped(tower.body, KERNEL)[0].numpy() for tower in agent.critic.towers)
    np.testing.assert_array_equal(first, body.get_weights()[0])
    assert np.any(first != start) and np.any(second != start) and np.any(first != second)


@pytest.mark.parametrize("algo", ENSEMBLES)
def test_members_of_a_fresh_body_differ_and_the_seed_fixes_them(algo):
    def kernels(seed):
        body = keras.Sequential([layers.Dense(WIDTH, "tanh")])
        agent = small(algo, bodies={"critic": body}, critics=2, seed=seed)
        agent.build(Strict(action_space=action_space_of(algo)))
        if hasattr(agent, "target_critic"):
            np.testing.assert_array_equal(flat(agent.target_critic), flat(agent.critic))
        towers = agent.critic.towers
        return [[w.numpy() for w in tower.weights if "kernel" in w.name] for tower in towers]

    first, second = kernels(seed=0)
    np.testing.assert_equal(kernels(seed=0), [first, second])
    for other in (second, *kernels(seed=1)):
        assert all(np.all(mine != theirs) for mine, theirs in zip(first, other, strict=True))


# One body with a regulariser, BatchNormalization, Dropout and a custom layer.


def busy_body():
    return built(
        layers.Dense(WIDTH, kernel_regularizer=keras.regularizers.L2(L2)),
        layers.BatchNormalization(momentum=0.5),
        layers.Dropout(0.25),
        Gain(0.5),
    )


def idle_row(body):
    """Where the last feature is zero, the data give this row of the kernel no gradient."""
    return shaped(body, KERNEL)[0].numpy()[2]


class Trained:
    """An agent after one update, with a busy body for each network."""

    def __init__(self, algo):
        self.algo, self.bodies = algo, {name: busy_body() for name in body_names(algo)}
        self.agent = stepwise(algo, bodies=self.bodies, normalize_observations=False)
        update(self.agent, algo, with_constant(algo, 0))


@pytest.fixture(scope="module", params=AGENTS)
def trained(request):
    return Trained(request.param)


def test_a_regulariser_adds_exactly_its_gradient(trained):
    for name in trained.bodies:
        for kernel in shaped(trained.agent.networks[name], KERNEL):
            shares = kernel.numpy()[2] / idle_row(busy_body())
            if (trained.algo, name) == ("trpo", "actor"):
                # The trust region sets the step's length, and leaves its direction.
                assert shares[0] < 0.9999
                np.testing.assert_allclose(shares, shares[0], rtol=1e-4)
            else:
                np.testing.assert_allclose(shares, 1 - RATE * 2 * L2, rtol=1e-5, err_msg=name)


def test_batch_normalization_learns_its_statistics(trained):
    for name, body in trained.bodies.items():
        normalization = body.layers[1]
        assert np.all(normalization.moving_mean.numpy() != 0), name
        assert np.all(normalization.moving_variance.numpy() != 1), name


def test_a_custom_layer_learns_in_every_copy(trained):
    for name in trained.bodies:
        gains = shaped(trained.agent.networks[name], (1, WIDTH))
        assert gains and all(np.any(gain.numpy() != 0.5) for gain in gains), name


def test_acting_has_no_dropout_and_no_batch_statistics(trained):
    agent, before = trained.agent, flat(trained.agent)
    together = actions_of(agent)
    np.testing.assert_array_equal(actions_of(agent), together)
    np.testing.assert_allclose(actions_of(agent, OBSERVATIONS[2:4]), together[2:4], atol=1e-6)
    np.testing.assert_array_equal(flat(agent), before)


def test_saving_loading_and_exporting_agree(trained, tmp_path):
    trained.agent.save(tmp_path / "agent.keras")
    loaded = keras.saving.load_model(tmp_path / "agent.keras")
    np.testing.assert_array_equal(flat(loaded), flat(trained.agent))
    loaded.export(tmp_path / "1")
    policy, inputs = SavedPolicy(tmp_path / "1"), {"observation": OBSERVATIONS}
    if "state" in policy.inputs:
        inputs["state"] = np.zeros((len(OBSERVATIONS), policy.inputs["state"].shape[1]))
    np.testing.assert_allclose(policy(inputs)["action"], actions_of(trained.agent), atol=1e-6)


def test_a_layer_that_cannot_be_loaded_is_named(tmp_path):
    class Homemade(keras.Layer):
        def call(self, inputs):
            return 2 * inputs

    agent, path = small("a2c", bodies={"actor": built(Homemade())}), tmp_path / "agent.keras"
    agent.build(Strict())
    agent.save(path)
    for load in (keras.saving.load_model, load_agent):
        with pytest.raises(tfrl.InputError, match="Homemade") as caught:
            load(path)
        assert "tfrl.algorithms" not in str(caught.value)
    loaded = keras.saving.load_model(path, custom_objects={"Homemade": Homemade})
    np.testing.assert_array_equal(actions_of(loaded), actions_of(agent))


# One body for several networks.


@pytest.mark.parametrize("algo", AGENTS)
def test_a_shared_body_is_regularised_and_is_still_shared_after_loading(algo, tmp_path):
    if len(names := body_names(algo)) < 2:
        pytest.skip("it has one network")
    body = built(layers.Dense(WIDTH, "tanh", kernel_regularizer=keras.regularizers.L2(L2)))
    start = idle_row(body)
    agent = stepwise(algo, bodies=dict.fromkeys(names, body), normalize_observations=False)
    update(agent, algo, with_constant(algo, 0))
    shares = idle_row(body) / start
    if algo == "trpo":
        assert shares[0] < 0.9999
        np.testing.assert_allclose(shares, shares[0], rtol=1e-4)
    else:
        # PPO takes one step on both losses. Elsewhere each network's own step holds the penalty.
        once = RATE * 2 * L2
        expected = {"ppo": 1 - once, "a2c": 1 - 2 * once}.get(algo)
        np.testing.assert_allclose(shares, expected or (1 - once) ** len(names), rtol=1e-5)

    agent.save(tmp_path / "agent.keras")
    loaded = keras.saving.load_model(tmp_path / "agent.keras")
    assert len({id(shaped(loaded.networks[name], KERNEL)[0]) for name in names}) == 1
    np.testing.assert_array_equal(flat(loaded), flat(agent))


@pytest.mark.parametrize("algo", [algo for algo in ENSEMBLES if algo not in ON_POLICY])
def test_an_actors_step_does_not_reach_a_shared_body_through_the_critic(algo):
    if "actor" not in body_names(algo):
        pytest.skip("it has no actor")
    body, env = built(layers.Dense(WIDTH, "tanh")), Strict()
    agent = stepwise(algo, bodies={"actor": body, "critic": body}, critic_learning_rate=1e-20)
    agent.build(env)
    # With a last kernel of zeros, no gradient reaches the body by the actor's own path.
    last = [weight for weight in agent.actor.trainable_weights if weight.ndim == 2][-1]
    last.assign(np.zeros(last.shape))
    before = flat(body)
    update(agent, algo, env)
    assert np.any(last.numpy() != 0)
    np.testing.assert_allclose(flat(body), before, rtol=0, atol=1e-15)


# Policies that must stay near the one that acted.

NOISY = {
    "dropout": lambda: layers.Dropout(0.1),
    "batch_normalization": lambda: layers.BatchNormalization(momentum=0.5),
}


@pytest.mark.parametrize("shared", [False, True], ids=["own", "shared"])
@pytest.mark.parametrize("layer", NOISY)
def test_ppo_sees_no_change_in_a_policy_that_does_not_learn(layer, shared):
    body, env = built(layers.Dense(WIDTH), NOISY[layer]()), Strict()
    bodies = dict.fromkeys(["actor", "critic"] if shared else ["actor"], body)
    agent = small("ppo", "eager", bodies=bodies, learning_rate=1e-12, batch_size=2, update_epochs=1)
    agent.build(env)
    (last,) = shaped(agent.actor, (WIDTH, 1))
    last.assign(100 * last)
    logs = update(agent, "ppo", env, count=2)
    assert logs["clip_fraction"] == [0, 0]
    np.testing.assert_allclose(logs["kl"], 0, atol=1e-6)


class Watched(Strict):
    """Keeps each observation that was acted on."""

    def __init__(self):
        super().__init__(action_space=Discrete(3))
        self.acted_on = []

    def observe(self):
        self.shown = super().observe()
        return self.shown

    def step(self, action):
        self.acted_on.append(self.shown)
        return super().step(action)


@pytest.mark.parametrize("kind", ["shared", "batch_normalization", "shared-batch_normalization"])
def test_trpo_logs_the_true_kl_and_keeps_its_limit(kind):
    extra = [NOISY["batch_normalization"]()] if "batch" in kind else []
    body, env = built(layers.Dense(WIDTH, "tanh"), *extra), Watched()
    agent = stepwise(
        "trpo",
        bodies=dict.fromkeys(["actor", "critic"] if "shared" in kind else ["actor"], body),
        normalize_observations=False,
        rollout_steps=16,
        learning_rate=0.3,
        max_kl=0.01,
    )
    agent.build(env)
    (last,) = shaped(agent.actor, (WIDTH, 3))
    last.assign(100 * last)

    def probabilities():
        return np.float64(agent.policy()({"observation": env.acted_on[-16:]})["probabilities"])

    for _ in range(2):
        before = agent.get_weights()
        (logged,) = agent.fit(env, steps=16, verbose=0).history["kl"]
        new, after = probabilities(), agent.get_weights()
        agent.set_weights(before)
        old = probabilities()
        agent.set_weights(after)
        true = np.mean(np.sum(old * np.log(old / new), axis=1))
        assert logged == pytest.approx(true, rel=1e-2)
        assert 1e-4 < true <= 1.5 * 0.01


# What a body sees.


@pytest.mark.parametrize("algo", AGENTS)
def test_a_feature_that_never_varied_is_not_blown_up(algo):
    body = built(layers.Dense(WIDTH))
    agent = stepwise(algo, bodies={body_names(algo)[0]: body})
    update(agent, algo, with_constant(algo, 20))
    at, above, below = (
        actions_of(agent, OBSERVATIONS * [1, 1, 0] + [0, 0, value])
        for value in (20, 20.001, 19.999)
    )
    np.testing.assert_allclose([above, below], [at, at], atol=2e-3)


# Torsos.


def fresh_torso():
    return keras.Sequential([layers.Dense(WIDTH), layers.BatchNormalization(momentum=0.5)])


@pytest.mark.parametrize("algo", ["a2c", "ppo-memory", "trpo", "cvae", "cql", "sac", "rdpg"])
def test_each_torso_learns_in_the_hidden_layers_place_and_is_saved(algo, tmp_path):
    kind = algo.partition("-")[0]
    torsos = {name: fresh_torso() for name in body_names(kind)}
    memory = {"memory_units": 4} if algo != kind else {}
    agent = stepwise(kind, torsos=torsos, hidden_units=(5,), **memory)
    update(agent, kind, Strict(action_space=action_space_of(kind)))
    for name, torso in torsos.items():
        assert np.any(torso.layers[1].gamma.numpy() != 1), name
        assert np.all(torso.layers[1].moving_variance.numpy() != 1), name
        # A VAE's encoder keeps its hidden layers.
        assert bool(shaped(agent.networks[name], (5,))) == (name == "vae")
    agent.save(tmp_path / "agent.keras")
    np.testing.assert_array_equal(flat(load_agent(tmp_path / "agent.keras")), flat(agent))


def test_a_critics_torso_sees_the_action_and_has_seeded_copies():
    def kernels(seed):
        agent = small("sac", torsos={"critic": fresh_torso()}, seed=seed)
        agent.build(Strict())
        np.testing.assert_array_equal(flat(agent.target_critic), flat(agent.critic))
        assert len(shaped(agent, (3 + 1, WIDTH))) == 4
        return [kernel.numpy() for kernel in shaped(agent.critic, (3 + 1, WIDTH))]

    first, second = kernels(seed=0)
    np.testing.assert_array_equal(kernels(seed=0), [first, second])
    assert all(np.all(first != other) for other in (second, *kernels(seed=1)))


def test_a_frozen_torso_stays_as_it_is_in_every_member_and_target():
    torso = frozen_body()
    agent = stepwise("td3", torsos={"critic": torso})
    update(agent, "td3", Strict(Box(-1, 1, (2,))))
    np.testing.assert_array_equal(shaped(agent, KERNEL), np.full((4, *KERNEL), 0.123, "f"))


@pytest.mark.parametrize("kind", [tfrl.SAC, tfrl.PPO])
def test_init_from_takes_torsos(kind):
    earlier = stepwise("sac", torsos={"actor": fresh_torso(), "critic": fresh_torso()})
    update(earlier, "sac", Strict())
    agent = kind()
    agent.init_from(earlier)
    assert set(agent.torsos) == ({"actor", "critic"} if kind is tfrl.SAC else {"actor"})
    assert agent.torsos["actor"] is not earlier.torsos["actor"]
    np.testing.assert_allclose(actions_of(agent), actions_of(earlier), atol=1e-6)


def test_a_torso_has_its_say_in_whether_xla_is_used(monkeypatch):
    monkeypatch.setattr(devices, "has_gpu", lambda: False)
    convolving = keras.Sequential([layers.Reshape((4, 1)), layers.Conv1D(2, 2), layers.Flatten()])
    for torso, expected in ((fresh_torso(), True), (convolving, False)):
        agent = tfrl.TD3(torsos={"critic": torso}, hidden_units=())
        agent.build(Strict())
        assert agent.jit_compile == expected


@pytest.mark.parametrize(
    ("torsos", "message"),
    [
        (lambda: {"critik": fresh_torso()}, "got \\['critik'\\]"),
        (lambda: dict.fromkeys(["actor", "critic"], fresh_torso()), "one network's own"),
        (lambda: {"critic": built(layers.Dense(2))}, "rows of 4 numbers"),
        (lambda: {"critic": keras.Sequential([layers.Reshape((2, 2))])}, "one vector for each"),
    ],
)
def test_a_torso_that_does_not_fit_is_refused(torsos, message):
    with pytest.raises(tfrl.InputError, match=message):
        small("td3", torsos=torsos()).build(Strict())


@pytest.mark.parametrize("algo", ["dqn", "td3"])
def test_an_agent_that_refused_one_space_is_saved_whole_for_another(algo, tmp_path):
    agent, (wrong, right) = stepwise(algo), (Box(-1, 1), Discrete(3))[:: 1 if algo == "dqn" else -1]
    with pytest.raises(tfrl.InputError, match="needs"):
        agent.build(Strict(action_space=wrong))
    update(agent, algo, Strict(action_space=right))
    agent.save(tmp_path / "agent.keras")
    np.testing.assert_array_equal(flat(load_agent(tmp_path / "agent.keras")), flat(agent))


# The keys that each network reads.

PARTS = Dict(seen=Box(-1, 1, (3,)), truth=Box(0, 255, (4, 4, 1), np.uint8))


def with_a_blind_actor(algo, **settings):
    agent = stepwise(algo, **settings)
    every_key = agent.observation_keys
    agent.observation_keys = lambda name: (
        ["observation_seen"] if name == "actor" else every_key(name)
    )
    return agent


def body_for_seen():
    """It would refuse any other key."""
    inputs = {"observation_seen": keras.Input((3,), name="observation_seen")}
    return keras.Model(inputs, layers.Dense(WIDTH)(inputs["observation_seen"]))


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", dict),
        ("a2c", lambda: {"memory_units": 4}),
        ("rdpg", dict),
        ("sac", lambda: {"bodies": {"actor": body_for_seen()}}),
    ],
)
def test_a_critic_reads_a_key_that_the_actor_does_not(algo, settings):
    agent = with_a_blind_actor(algo, **settings())
    update(agent, algo, Strict(PARTS))
    assert agent.actor.observation_keys == ("observation_seen",)
    assert agent.critic.observation_keys == ("observation_seen", "observation_truth")
    assert all(weight.ndim < 4 for weight in agent.actor.weights)
    dark, light = (
        {"seen": OBSERVATIONS, "truth": np.full((8, 4, 4, 1), shade, np.uint8)}
        for shade in (0, 255)
    )
    np.testing.assert_array_equal(actions_of(agent, dark), actions_of(agent, light))
    assert np.all(agent.value(dark) != agent.value(light))


def test_keys_that_cannot_work_are_refused():
    with pytest.raises(tfrl.InputError, match="cannot share a body"):
        with_a_blind_actor("ppo", trunk_units=(4,)).build(Strict(PARTS))
    with pytest.raises(tfrl.InputError, match=r"^`observation_keys` must give the actor"):
        with_a_blind_actor("ppo").build(Strict())
