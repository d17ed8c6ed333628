"""The weights that `fit` leaves are an average, and learning goes on from the last ones."""

import keras
import numpy as np
import pytest

import tfrl
from tests.toys import Match, small

pytestmark = pytest.mark.quick

ROLLOUT = 8


def counting(how="graph", share=0.5):
    """An agent whose n-th update sets its action to n / 100."""
    agent = small("a2c", how, weight_averaging=share)
    agent.build(Match())
    top = agent.actor.tower.top
    top.kernel.assign(0 * top.kernel)

    def count(rollout):
        top.bias.assign_add([0.01])
        return {}

    agent.train_step = count
    return agent


def action(agent):
    return 100 * float(agent.predict([[0.0]])[0, 0])


def average_of(updates):
    """With a share of a half, update i has the weight i - 1."""
    return np.average(range(1, updates + 1), weights=range(updates))


@pytest.mark.parametrize("how", ["eager", "xla"])
def test_each_epoch_ends_with_the_average(how):
    agent, seen = counting(how), []
    look = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(action(agent)))
    agent.fit(Match(), steps=12 * ROLLOUT, epochs=2, callbacks=[look], verbose=0)
    assert [*seen, action(agent)] == pytest.approx([average_of(n) for n in (6, 12, 12)], rel=1e-4)


def test_without_averaging_the_last_weights_stay():
    agent = counting(share=0.0)
    agent.fit(Match(), steps=12 * ROLLOUT, verbose=0)
    assert action(agent) == pytest.approx(12, rel=1e-4)


def test_a_second_fit_goes_on_as_if_the_first_had_not_ended():
    agent, env = counting(), Match()
    for _ in range(2):
        agent.fit(env, steps=6 * ROLLOUT, verbose=0)
    assert action(agent) == pytest.approx(average_of(12), rel=1e-4)


def test_another_task_starts_a_new_average_from_the_last_weights():
    agent = counting()
    agent.fit(Match(), steps=30 * ROLLOUT, verbose=0)
    agent.fit(lambda: Match(), steps=4 * ROLLOUT, verbose=0)
    assert action(agent) == pytest.approx(30 + average_of(4), rel=1e-4)


@pytest.mark.parametrize(
    ("setting", "expected"), [("gamma", 30 + average_of(4)), ("learning_rate", average_of(34))]
)
def test_another_objective_starts_a_new_average_too(setting, expected):
    agent, env = counting(), Match()
    agent.fit(env, steps=30 * ROLLOUT, verbose=0)
    agent.configure(**{setting: 0.5})
    agent.fit(env, steps=4 * ROLLOUT, verbose=0)
    assert action(agent) == pytest.approx(expected, rel=1e-4)


def test_weights_that_are_set_between_calls_are_learned_from():
    agent, env = counting(), Match()
    agent.fit(env, steps=12 * ROLLOUT, verbose=0)
    agent.actor.tower.top.bias.assign([-0.5])
    agent.fit(env, steps=4 * ROLLOUT, verbose=0)
    assert action(agent) == pytest.approx(-50 + average_of(4), rel=1e-4)


def test_an_error_leaves_the_average_too():
    def fail(*_, **__):
        raise KeyboardInterrupt

    agent, failing = counting(), keras.callbacks.LambdaCallback(on_train_batch_end=fail)
    with pytest.raises(KeyboardInterrupt):
        agent.fit(Match(), steps=12 * ROLLOUT, callbacks=[failing], verbose=0)
    assert action(agent) == pytest.approx(average_of(12), rel=1e-4)


def test_a_checkpoint_holds_the_last_weights_beside_the_average(tmp_path):
    counting().fit(Match(), steps=6 * ROLLOUT, callbacks=[tfrl.Resume(tmp_path)], verbose=0)
    agent = counting()
    agent.fit(Match(), steps=12 * ROLLOUT, callbacks=[tfrl.Resume(tmp_path)], verbose=0)
    assert action(agent) == pytest.approx(average_of(12), rel=1e-4)
