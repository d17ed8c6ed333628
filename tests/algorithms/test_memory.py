"""Recurrent PPO and A2C."""

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from tests.toys import RECURRENT, Cue, Strict, small


@pytest.mark.parametrize(
    ("cell", "mode"),
    [
        ("gru", AutoresetMode.DISABLED),
        ("lstm", AutoresetMode.NEXT_STEP),
        ("simple", AutoresetMode.SAME_STEP),
    ],
)
def test_the_sequence_that_is_learned_from_equals_acting_step_by_step(cell, mode):
    raw = {"normalize_observations": False, "normalize_rewards": False, "layer_norm": False}
    agent, rollouts = small("ppo-memory", "eager", cell=cell, rollout_steps=8, **raw), []
    agent.train_step = lambda rollout: rollouts.append(rollout) or {}
    agent.build(Strict())
    agent.actor.tower.top.kernel.assign(100 * agent.actor.tower.top.kernel)
    agent.fit(SyncVectorEnv([Strict] * 2, autoreset_mode=mode), steps=24, verbose=0)

    # The second rollout starts inside an episode, and holds its end.
    rollout, valid = rollouts[1], np.ravel(rollouts[1].valid.numpy().T)
    assert np.any(rollout.extras["state"][0]) and np.any(rollout.truncated[:-2])
    batch = agent.with_advantages(rollout)
    policy, values = agent.actor.distribution(batch.policy_inputs), agent.critic(batch.states)
    acted = np.ravel(rollout.extras["log_probability"].numpy().T)
    np.testing.assert_allclose(
        policy.log_probability(batch.actions)[valid], acted[valid], atol=1e-5
    )
    stepwise, _ = agent.values(rollout)
    np.testing.assert_allclose(values[:, 0][valid], np.ravel(stepwise.numpy().T)[valid], atol=1e-5)

    # A truncated episode's last observation is valued with that episode's memory.
    steps = [
        tuple(each["observation"][t, 0].numpy() for each in (r.observation, r.next_observation))
        for r in rollouts[:1]
        for t in range(5)
    ]
    state = None
    for seen, _ in steps:
        _, state = agent.predict(seen[None], state)
    expected = agent.value(steps[-1][1][None], state=state)
    np.testing.assert_allclose(agent.values(rollouts[0])[1][4, 0], expected, atol=1e-5)
    assert abs(expected - agent.value(steps[-1][1][None])) > 1e-3


@pytest.mark.parametrize("algo", RECURRENT)
def test_memory_solves_the_cue(algo):
    batches = {} if algo.startswith("a2c") else {"batch_size": 48}
    agent = small(algo, num_envs=16, rollout_steps=6, learning_rate=0.01, **batches)
    agent.fit(Cue(), steps=30_000, verbose=0)
    # The last observation says nothing of the cue, so without memory the mean would be zero.
    assert agent.evaluate(Cue(), episodes=50) > 0.9
