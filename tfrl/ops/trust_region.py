"""The parts of a natural-gradient step, on one flat vector of parameters."""

from collections.abc import Callable

import tensorflow as tf

VectorFunction = Callable[[tf.Tensor], tf.Tensor]


def _dot(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(left * right)


def hessian_product(function: VectorFunction, point: tf.Tensor, damping: float) -> VectorFunction:
    """v -> (H + damping I) v, where H is the Hessian of the scalar `function` at `point`."""
    # The first derivative is recorded once, so each product costs only the second pass.
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as outer:
        outer.watch(point)
        with tf.GradientTape(watch_accessed_variables=False) as inner:
            inner.watch(point)
            value = function(point)
        gradient = inner.gradient(value, point)
    return lambda vector: outer.gradient(gradient, point, vector) + damping * vector


def conjugate_gradient(
    product: VectorFunction, target: tf.Tensor, iterations: int, tolerance: float
) -> tf.Tensor:
    """Solve product(x) = target. Stops once the squared residual is within `tolerance`."""

    def improve(
        solution: tf.Tensor, residual: tf.Tensor, direction: tf.Tensor, error: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        curved = product(direction)
        length = tf.math.divide_no_nan(error, _dot(direction, curved))
        residual -= length * curved
        new_error = _dot(residual, residual)
        new_direction = residual + new_error / error * direction
        return solution + length * direction, residual, new_direction, new_error

    start = (tf.zeros_like(target), target, target, _dot(target, target))
    return tf.while_loop(
        lambda *state: state[-1] > tolerance, improve, start, maximum_iterations=iterations
    )[0]


def full_step(direction: tf.Tensor, product: VectorFunction, max_kl: float) -> tf.Tensor:
    """sqrt(2 max_kl / s'Fs) s, whose quadratic KL is `max_kl`; zero unless s'Fs is positive."""
    curvature = _dot(direction, product(direction))
    return tf.where(curvature > 0, tf.sqrt(2 * max_kl / curvature) * direction, 0.0)


def line_search(
    accepts: VectorFunction, attempts: int, shrink: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """The first share of 1, shrink, shrink^2, ... that is accepted, and the refusals before it.

    The share is zero if every attempt is refused.
    """

    def attempt(_: tf.Tensor, tried: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        share = shrink**tried
        accepted = accepts(share)
        return tf.where(accepted, share, 0.0), tf.where(accepted, tried, tried + 1)

    start = (tf.constant(0.0), tf.constant(0.0))
    return tf.while_loop(
        lambda share, tried: tf.equal(share, 0) & (tried < attempts), attempt, start
    )
