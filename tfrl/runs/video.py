"""Watching a policy play, on the screen or in a file."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import gymnasium

from tfrl.envs.ids import explain
from tfrl.envs.making import EnvConfig, open_bridge
from tfrl.envs.python.bridge import CopyBridge
from tfrl.errors import InputError
from tfrl.runtime import extras, files
from tfrl.training.evaluation import SCORING_SEED, Policy, play

_SUFFIXES = (".mp4", ".gif", ".webm")


@contextlib.contextmanager
def rendering(env: EnvConfig, mode: str) -> Iterator[CopyBridge]:
    """One environment that is known to render in `mode`."""
    cannot = InputError(f"{env.env} has no {mode} rendering.")
    with contextlib.closing(env.make()) as plain:
        if mode not in plain.metadata.get("render_modes", ()):
            raise cannot
    if plain.render_mode != mode:
        env = dataclasses.replace(env, kwargs={**env.kwargs, "render_mode": mode})
    try:
        with contextlib.closing(open_bridge(env, 1)) as bridge:
            if not isinstance(bridge, CopyBridge):
                raise cannot
            bridge.reset(0)
            if bridge.first.render() is None and mode == "rgb_array":
                raise cannot
            yield bridge
    except gymnasium.error.DependencyNotInstalled as error:
        raise explain(f"Cannot render {env.env}", "Rendering", error) from error


def check_recordable(env: EnvConfig) -> None:
    for module in ("imageio", "imageio_ffmpeg"):
        extras.require(module, "video", "Recording a video")
    with rendering(env, "rgb_array"):
        pass


def record(policy: Policy, env: EnvConfig, path: Path, seed: int = SCORING_SEED) -> None:
    """Write one episode to `path`."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"A video's name ends in one of {', '.join(_SUFFIXES)}, unlike {path}.")
    imageio = extras.require("imageio.v2", "video", "Recording a video")
    with rendering(env, "rgb_array") as bridge, files.staged(path.absolute()) as draft:
        rate = bridge.first.metadata.get("render_fps", 30)
        options = {"duration": 1000 / rate, "loop": 0}
        if path.suffix.lower() != ".gif":
            codec = "libx264" if path.suffix.lower() == ".mp4" else "libvpx-vp9"
            options = {"fps": rate, "macro_block_size": 2, "codec": codec}
        with imageio.get_writer(draft, **options) as writer:
            play(policy, bridge, 1, seed, lambda: writer.append_data(bridge.first.render()))
