"""Noticing what a user has edited since a loop was made, between `fit` calls or from a callback."""

import sys
from collections.abc import Callable, Sequence

import gymnasium
import keras

from tfrl.envs.config import EnvConfig
from tfrl.envs.making import users_object
from tfrl.networks.layers import named_layers
from tfrl.runtime.snapshots import Snapshot
from tfrl.training.learner import Learner

_EPOCH_HOOKS = ("on_train_begin", "on_epoch_begin", "on_epoch_end")
_TEST_HOOKS = ("on_test_begin", "on_test_end")
_BATCH_HOOKS = ("on_train_batch_begin", "on_train_batch_end")
_OLDER_BATCH_HOOKS = ("on_batch_begin", "on_batch_end")
# Keras sets these as it runs, and no graph of the loop reads them.
_PROGRESS = {"built", "stop_training", "stop_evaluating", "stop_predicting"}


def snapshot_of(source: object, ignoring: Sequence[object] = ()) -> Snapshot:
    """Of all that opening `source` reads. Edits to a live environment take effect unaided."""
    if (own := users_object(source)) is not None:
        others = vars(source) | {"env": None} if isinstance(source, EnvConfig) else {}
        return Snapshot(id(own), *(value for value in others.values() if value))
    if not isinstance(source, EnvConfig):
        return Snapshot(source, ignoring=ignoring)
    fields = vars(source) | {"kwargs": tuple(sorted(source.kwargs.items()))}
    names = [each for each in (source.env, *source.wrappers) if isinstance(each, str)]
    return Snapshot(*fields.values(), *map(_named_by, names), ignoring=ignoring)


def _named_by(name: str) -> object:
    """The registration and the class behind a name, as far as they have been imported."""
    name = name.partition("(")[0].strip()
    if spec := gymnasium.registry.get(name.rpartition(":")[2]):
        maker = spec.entry_point
        made_by = _named_by(maker) if isinstance(maker, str) and maker != name else maker
        return made_by, spec.kwargs, spec.max_episode_steps
    module, _, attribute = name.replace(":", ".").rpartition(".")
    return getattr(sys.modules.get(module), attribute, None)


def traced_values(learner: Learner) -> list[object]:
    """What a trace of the agent takes from Python: which weights learn, and its parts' options."""
    networks = learner.networks.values()
    parts = [*named_layers(learner).values(), *(network.optimizer for network in networks)]
    return [
        learner.execution,
        *(weight.trainable for weight in learner.variables),
        *(id(each) for network in networks for each in (network.optimizer, network.loss)),
        *(
            (name, value)
            for part in parts
            for name, value in vars(part).items()
            if isinstance(value, int | float) and name[0] != "_" and name not in _PROGRESS
        ),
    ]


def around(
    callbacks: Sequence[keras.callbacks.Callback],
    before: Callable[[bool], None],
    after: Callable[[bool], None],
) -> list[keras.callbacks.Callback]:
    """`callbacks` between two more, which run at each moment where one of them could edit.

    `before` and `after` are told whether that moment lies inside an epoch.
    """
    users = [each for each in callbacks if _runs_users_code(each)]
    if not users:
        return list(callbacks)
    hooks = [*_EPOCH_HOOKS, *(hook for hook in _TEST_HOOKS if _has_any(users, hook))]
    if _has_any(users, *_BATCH_HOOKS, *_OLDER_BATCH_HOOKS):
        hooks += _BATCH_HOOKS

    def calling(respond: Callable[[bool], None]) -> keras.callbacks.Callback:
        return keras.callbacks.LambdaCallback(
            **{hook: lambda *_, hook=hook, **__: respond(hook in _BATCH_HOOKS) for hook in hooks}
        )

    return [calling(before), *callbacks, calling(after)]


def _runs_users_code(callback: keras.callbacks.Callback) -> bool:
    is_stock = type(callback).__module__.startswith(("keras.", "tfrl."))
    return not is_stock or isinstance(callback, keras.callbacks.LambdaCallback)


def _has_any(callbacks: Sequence[keras.callbacks.Callback], *hooks: str) -> bool:
    return any(
        getattr(getattr(callback, hook), "__func__", None)
        is not getattr(keras.callbacks.Callback, hook)
        for callback in callbacks
        for hook in hooks
    )
