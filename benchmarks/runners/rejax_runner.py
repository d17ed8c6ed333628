"""Rejax: PPO with the environment, acting and learning in one XLA program."""

from typing import Any

import jax
import rejax

from benchmarks.runners import protocol

STEPS_A_CALL = 65_536  # Enough that the cost of a call from Python does not show.


def run(workload: protocol.Workload) -> protocol.Result:
    settings = workload["settings"]
    rollout = settings["envs"] * settings["rollout_steps"]
    ppo = rejax.PPO.create(
        env=workload["env"],
        agent_kwargs={
            "hidden_layer_sizes": settings["hidden_sizes"],
            "activation": settings["activation"],
        },
        num_envs=settings["envs"],
        num_steps=settings["rollout_steps"],
        num_epochs=settings["epochs"],
        num_minibatches=rollout // settings["batch_size"],
        learning_rate=settings["learning_rate"],
        gamma=settings["gamma"],
        gae_lambda=settings["gae_lambda"],
        clip_eps=settings["clip_range"],
        ent_coef=settings["entropy_weight"],
        max_grad_norm=settings["max_grad_norm"],
        normalize_observations=settings["normalize"],
        normalize_rewards=settings["normalize"],
    )
    iterations = STEPS_A_CALL // rollout

    @jax.jit
    def train(state: Any) -> Any:  # The inner loop of `PPO.train`, without its evaluations.
        return jax.lax.fori_loop(0, iterations, lambda _, now: ppo.train_iteration(now), state)

    clock, steps = protocol.Throughput(workload), 0
    # Weakly typed first values would make the second call compile again.
    state = ppo.init_state(jax.random.PRNGKey(workload["seed"]))
    state = jax.tree.map(lambda leaf: jax.numpy.array(leaf, jax.numpy.result_type(leaf)), state)
    while not clock.result:
        state = jax.block_until_ready(train(state))
        steps += iterations * rollout
        clock.keep_going(steps)
    return clock.result


if __name__ == "__main__":
    protocol.main(run)
