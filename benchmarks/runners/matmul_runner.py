"""The floor under a SAC update: its matrix products alone, in TensorFlow under XLA.

The networks are linear, and no weight moves. The target takes a pass through the actor and each
critic, the critics' step a pass and its gradient, and the actor's step one through all three.
"""

import itertools
from collections.abc import Sequence

import gymnasium
import keras
import tensorflow as tf

from benchmarks.runners import protocol, tfrl_runner


def linear(sizes: Sequence[int]) -> list[tf.Variable]:
    # Orthogonal weights keep the values from overflowing, or from sinking to slow denormals.
    orthogonal = keras.initializers.Orthogonal()
    return [tf.Variable(orthogonal(shape)) for shape in itertools.pairwise(sizes)]


def through(weights: Sequence[tf.Variable], rows: tf.Tensor) -> tf.Tensor:
    for weight in weights:
        rows = rows @ weight
    return rows


def run(workload: protocol.Workload) -> protocol.Result:
    agent = tfrl_runner.make_agent(workload)
    agent.build(env := gymnasium.make(workload["env"]))
    config, (seen,), (acted,) = agent.config, env.observation_space.shape, env.action_space.shape
    actor = linear([seen, *config.units_of("actor"), acted])
    sizes = [seen + acted, *config.units_of("critic"), agent.critic.head.units]
    critics, targets = ([linear(sizes) for _ in range(config.critics)] for _ in range(2))

    def values(networks: list, states: tf.Tensor, actions: tf.Tensor) -> list[tf.Tensor]:
        return [through(each, tf.concat([states, actions], -1)) for each in networks]

    @tf.function(jit_compile=True)
    def update(states: tf.Tensor, reached: tf.Tensor, actions: tf.Tensor, delayed: bool) -> list:
        wanted = tf.add_n(values(targets, reached, through(actor, reached)))
        with tf.GradientTape() as tape:
            outputs = values(critics, states, actions)
        gradients = tape.gradient(outputs, critics, [wanted] * len(outputs))
        if not delayed:
            return gradients
        with tf.GradientTape() as tape:
            outputs = values(critics, states, through(actor, states))
        return [gradients, tape.gradient(outputs, actor, outputs)]

    batch = [tf.random.normal([config.batch_size, width]) for width in (seen, seen, acted)]
    clock, updates = protocol.Throughput(workload), 0
    while not clock.result:
        for index in range(config.actor_interval):
            results = update(*batch, delayed=index == 0)
        tf.nest.flatten(results)[0].numpy()  # Waits for the device.
        clock.keep_going(updates := updates + config.actor_interval)
    return clock.result


if __name__ == "__main__":
    protocol.main(run)
