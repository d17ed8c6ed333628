import numpy as np
import pytest
import tensorflow as tf

from tests.toys import Match, small
from tfrl.algorithms.families.on_policy import AdvantageBatch
from tfrl.ops import trust_region

RANDOM = np.random.default_rng(0)
STATES, ACTIONS = tf.constant(RANDOM.normal(size=(2, 64, 1)).astype("f"))
ROWS = AdvantageBatch(
    STATES, STATES, ACTIONS, (STATES * ACTIONS)[:, 0], STATES[:, 0], tf.ones(64), {}
)


def built(**settings):
    agent = small("trpo", "eager", cg_iterations=10, **settings)
    agent.build(Match())
    return agent


def step(agent, batch=ROWS):
    old = agent.actor.distribution(STATES)
    logs = agent.step_policy(batch, old)
    return logs | {"kl": tf.reduce_mean(old.kl(agent.actor.distribution(STATES)))}


def test_the_step_is_the_natural_gradient_at_the_length_of_the_limit():
    agent = built(hidden_units=(), max_kl=1e-4, damping=1e-6)
    agent.actor.set_weights([0 * weight for weight in agent.actor.get_weights()])
    step(agent)
    states, actions, advantages = np.ravel(STATES), np.ravel(ACTIONS), ROWS.advantages.numpy()
    # For N(w s + b, exp(c)) at zero: the slopes of log pi by w, b and c, and their Fisher matrix.
    gradient = np.mean(advantages * [actions * states, actions, actions**2 - 1], axis=1)
    fisher = np.diag([np.mean(states**2), 1, 2])
    fisher[0, 1] = fisher[1, 0] = states.mean()
    direction = np.linalg.solve(fisher, gradient)
    found = {weight.name: weight.numpy().item() for weight in agent.actor.weights}
    np.testing.assert_allclose(
        [found[name] for name in ("kernel", "bias", "log_std")],
        direction * np.sqrt(2e-4 / (direction @ gradient)),
        rtol=1e-3,
    )


@pytest.mark.parametrize("max_kl", [1e-3, 0.05, 5.0])
def test_accepted_steps_improve_and_keep_the_limit(max_kl):
    agent = built(max_kl=max_kl, damping=1e-3)
    logs = step(agent)
    kl = float(logs["kl"])
    assert 0 < kl <= 1.5 * max_kl
    assert logs["surrogate"] > logs["surrogate_before"]
    if max_kl < 0.01:
        assert kl == pytest.approx(max_kl, rel=0.1)


def test_a_step_past_the_limit_is_shortened(monkeypatch):
    full_step = trust_region.full_step
    monkeypatch.setattr(trust_region, "full_step", lambda *given: 4 * full_step(*given))
    logs = step(built(max_kl=1e-3, damping=1e-3))
    assert logs["backtracks"] == 2
    assert logs["kl"] <= 1.5e-3


@pytest.mark.parametrize("trouble", ["failed search", "zero advantages", "negative curvature"])
def test_without_a_good_step_no_weight_changes(trouble, monkeypatch):
    agent, rows = built(), ROWS
    if trouble == "failed search":
        agent = built(max_kl=1e4, line_search_steps=1, accept_ratio=0.9)
    elif trouble == "zero advantages":
        rows = ROWS._replace(advantages=tf.zeros(64))
    else:
        monkeypatch.setattr(trust_region, "hessian_product", lambda *_: lambda vector: -vector)
    before = agent.actor.flat_weights().numpy().tobytes()
    logs = tf.function(lambda: step(agent, rows), jit_compile=True, autograph=False)()
    assert agent.actor.flat_weights().numpy().tobytes() == before
    assert logs["kl"] == 0


@pytest.mark.parametrize("fit", ["adam", "lbfgs"])
def test_both_critic_fits_lower_the_loss(fit):
    agent = small(
        "trpo",
        "graph" if fit == "adam" else "xla",
        critic_fit=fit,
        critics=2,
        monte_carlo_targets=True,
        learning_rate=0.03,
        rollout_steps=64,
    )
    logs = agent.fit(Match(), steps=128, verbose=0).history
    assert logs["critic_loss"][0] < logs["critic_loss_before"][0] / 2
