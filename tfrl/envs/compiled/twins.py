"""Gymnasium's classic control tasks, written in TensorFlow from their equations of motion."""

import math
from collections.abc import Iterable
from typing import Any, cast

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

from tfrl.envs.compiled.tensor_env import StackedEnv, TensorEnv
from tfrl.ops import noise

Step = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


def _wrap_angle(angle: tf.Tensor) -> tf.Tensor:
    return angle - 2 * math.pi * tf.round(angle / (2 * math.pi))


class Twin(TensorEnv):
    """Takes its spaces and time limit from the Gymnasium environment that it reproduces."""

    def __init__(self, original: Any) -> None:
        self.observation_space = original.observation_space
        self.action_space = original.action_space
        self.max_episode_steps = original.spec.max_episode_steps
        self._original = original

    def own_attribute(self, name: str) -> Any:
        """The original's, since training moves to that once an attribute is set."""
        return self._original.get_wrapper_attr(name)

    def first_states(self, seeds: Iterable[int]) -> np.ndarray:
        """Where the original's episodes start, when it is reset with each of these seeds."""
        states = []
        for seed in seeds:
            self._original.reset(seed=seed)
            states.append(np.array(self._original.unwrapped.state, np.float32))
        return np.stack(states)


def twin_in(env: TensorEnv) -> Twin | None:
    inner = env.env if isinstance(env, StackedEnv) else env
    return inner if isinstance(inner, Twin) else None


class CartPole(Twin):
    """Barto, Sutton and Anderson's pole on a cart. The state is x, x', angle, angle'."""

    gravity, cart_mass, pole_mass, half_length, push, time_step = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02

    def reset(self, seeds: tf.Tensor) -> tf.Tensor:
        return noise.uniform(seeds, 4, -0.05, 0.05)

    def step(self, state: tf.Tensor, action: tf.Tensor, seeds: tf.Tensor) -> Step:
        _, velocity, angle, spin = tf.unstack(state, axis=1)
        sin, cos = tf.sin(angle), tf.cos(angle)
        mass = self.cart_mass + self.pole_mass
        lever = self.pole_mass * self.half_length / mass
        force = tf.where(tf.equal(action, 1), self.push, -self.push)
        drive = force / mass + lever * spin * spin * sin
        inertia = self.half_length * 4 / 3 - lever * cos * cos
        spin_rate = (self.gravity * sin - cos * drive) / inertia
        acceleration = drive - lever * spin_rate * cos
        state += self.time_step * tf.stack([velocity, acceleration, spin, spin_rate], axis=1)
        fallen = (tf.abs(state[:, 0]) > 2.4) | (tf.abs(state[:, 2]) > math.radians(12))
        return state, tf.ones_like(angle), fallen


class CartPoleNoVelocity(CartPole):
    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return tf.stack([state[:, 0], state[:, 2]], axis=1)


class Acrobot(Twin):
    """Sutton and Barto's two links, of unit mass, length and inertia, driven at the elbow.

    The state is the two angles, then their velocities.
    """

    gravity, time_step = 9.8, 0.2
    top_speeds = np.array([4 * math.pi, 9 * math.pi], np.float32)

    def reset(self, seeds: tf.Tensor) -> tf.Tensor:
        return noise.uniform(seeds, 4, -0.1, 0.1)

    def step(self, state: tf.Tensor, action: tf.Tensor, seeds: tf.Tensor) -> Step:
        torque = tf.cast(action, tf.float32) - 1.0
        # Runge-Kutta as a loop: unrolled, XLA recomputes earlier stages inside later ones.
        reaches, shares = tf.constant([0, 0.5, 0.5, 1]), tf.constant([1, 2, 2, 1], tf.float32) / 6

        def stage(index: tf.Tensor, slope: tf.Tensor, total: tf.Tensor) -> Step:
            slope = self._slope(state + tf.gather(reaches, index) * self.time_step * slope, torque)
            return index + 1, slope, total + tf.gather(shares, index) * self.time_step * slope

        start = (tf.constant(0), tf.zeros_like(state), state)
        *_, state = tf.while_loop(lambda index, *_: index < 4, stage, start)
        angles = _wrap_angle(state[:, :2])
        speeds = tf.clip_by_value(state[:, 2:], -self.top_speeds, self.top_speeds)
        raised = -tf.cos(angles[:, 0]) - tf.cos(angles[:, 0] + angles[:, 1]) > 1.0
        return tf.concat([angles, speeds], axis=1), tf.where(raised, 0.0, -1.0), raised

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        shoulder, elbow, *speeds = tf.unstack(state, axis=1)
        angles = [tf.cos(shoulder), tf.sin(shoulder), tf.cos(elbow), tf.sin(elbow)]
        return tf.stack([*angles, *speeds], axis=1)

    def _slope(self, state: tf.Tensor, torque: tf.Tensor) -> tf.Tensor:
        """Solve M q'' = f, with the mass matrix [[upper, coupling], [coupling, lower]]."""
        shoulder, elbow, shoulder_speed, elbow_speed = tf.unstack(state, axis=1)
        bend_sin, bend_cos = tf.sin(elbow), tf.cos(elbow)
        upper, coupling, lower = 3.5 + bend_cos, 1.25 + 0.5 * bend_cos, 1.25
        lower_weight = 0.5 * self.gravity * tf.sin(shoulder + elbow)
        upper_weight = 1.5 * self.gravity * tf.sin(shoulder) + lower_weight
        at_shoulder = bend_sin * elbow_speed * (0.5 * elbow_speed + shoulder_speed) - upper_weight
        at_elbow = torque - 0.5 * bend_sin * shoulder_speed * shoulder_speed - lower_weight
        determinant = upper * lower - coupling * coupling
        shoulder_rate = (lower * at_shoulder - coupling * at_elbow) / determinant
        elbow_rate = (upper * at_elbow - coupling * at_shoulder) / determinant
        return tf.stack([shoulder_speed, elbow_speed, shoulder_rate, elbow_rate], axis=1)


class MountainCar(Twin):
    """Moore's car, too weak to drive straight up its hill. The state is position and velocity."""

    goal, top_speed = 0.5, 0.07

    def reset(self, seeds: tf.Tensor) -> tf.Tensor:
        return tf.pad(noise.uniform(seeds, 1, -0.6, -0.4), [[0, 0], [0, 1]])

    def step(self, state: tf.Tensor, action: tf.Tensor, seeds: tf.Tensor) -> Step:
        state, arrived = self._drive(state, 0.001 * (tf.cast(action, tf.float32) - 1.0))
        return state, -tf.ones_like(arrived, tf.float32), arrived

    def _drive(self, state: tf.Tensor, push: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        position, velocity = tf.unstack(state, axis=1)
        velocity += push - 0.0025 * tf.cos(3 * position)
        velocity = tf.clip_by_value(velocity, -self.top_speed, self.top_speed)
        position = tf.clip_by_value(position + velocity, -1.2, 0.6)
        velocity = tf.where((position <= -1.2) & (velocity < 0), 0.0, velocity)
        return tf.stack([position, velocity], axis=1), (position >= self.goal) & (velocity >= 0)


class MountainCarContinuous(MountainCar):
    goal = 0.45

    def step(self, state: tf.Tensor, action: tf.Tensor, seeds: tf.Tensor) -> Step:
        state, arrived = self._drive(state, 0.0015 * tf.clip_by_value(action[:, 0], -1.0, 1.0))
        return state, tf.where(arrived, 100.0, 0.0) - 0.1 * tf.square(action[:, 0]), arrived


class Pendulum(Twin):
    """A rod of unit mass and length. The state is its angle from upright, and its velocity."""

    gravity, time_step, top_speed = 10.0, 0.05, 8.0

    def reset(self, seeds: tf.Tensor) -> tf.Tensor:
        return noise.uniform(seeds, 2, -1.0, 1.0) * [math.pi, 1.0]

    def step(self, state: tf.Tensor, action: tf.Tensor, seeds: tf.Tensor) -> Step:
        angle, spin = tf.unstack(state, axis=1)
        torque = tf.clip_by_value(action[:, 0], -2.0, 2.0)
        cost = tf.square(_wrap_angle(angle)) + 0.1 * tf.square(spin) + 0.001 * tf.square(torque)
        spin += self.time_step * (1.5 * self.gravity * tf.sin(angle) + 3.0 * torque)
        spin = tf.clip_by_value(spin, -self.top_speed, self.top_speed)
        state = tf.stack([angle + self.time_step * spin, spin], axis=1)
        return state, -cost, tf.zeros_like(cost, tf.bool)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return tf.stack([tf.cos(state[:, 0]), tf.sin(state[:, 0]), state[:, 1]], axis=1)


class PendulumNoVelocity(Pendulum):
    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return super().observe(state)[:, :2]


def pendulum_without_velocity(**kwargs: Any) -> gymnasium.Env:
    """Gymnasium's own Pendulum, showing only the cosine and the sine."""
    pendulum = gymnasium.make("Pendulum-v1", **kwargs).unwrapped
    space = Box(-1.0, 1.0, (2,), np.float32)
    return gymnasium.wrappers.TransformObservation(pendulum, lambda seen: seen[:2], space)


def cart_pole_without_velocity(**kwargs: Any) -> gymnasium.Env:
    """Gymnasium's own CartPole, showing only the cart's position and the pole's angle."""
    cart_pole = gymnasium.make("CartPole-v1", **kwargs).unwrapped
    high = cast(Box, cart_pole.observation_space).high[::2]
    return gymnasium.wrappers.TransformObservation(
        cart_pole, lambda seen: seen[::2], Box(-high, high)
    )


gymnasium.register(
    "tfrl/CartPoleNoVelocity-v0", f"{__name__}:cart_pole_without_velocity", max_episode_steps=500
)
gymnasium.register(
    "tfrl/PendulumNoVelocity-v0", f"{__name__}:pendulum_without_velocity", max_episode_steps=200
)

TWINS: dict[str, type[Twin]] = {
    "Acrobot-v1": Acrobot,
    "CartPole-v1": CartPole,
    "MountainCar-v0": MountainCar,
    "MountainCarContinuous-v0": MountainCarContinuous,
    "Pendulum-v1": Pendulum,
    "tfrl/CartPoleNoVelocity-v0": CartPoleNoVelocity,
    "tfrl/PendulumNoVelocity-v0": PendulumNoVelocity,
}
