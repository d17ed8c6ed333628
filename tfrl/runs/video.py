"""Watching a policy play, on the screen or in a file."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from tfrl.envs.ids import explain
from tfrl.envs.making import EnvConfig, open_bridge
from tfrl.envs.python.bridge import CopyBridge
from tfrl.errors import InputError
from tfrl.runtime import extras, files
from tfrl.serving.signatures import Policy
from tfrl.training.evaluation import SCORING_SEED, play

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
    """Write one episode to `path`, which may replace only a video that tfrl made."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"A video's name ends in one of {', '.join(_SUFFIXES)}, unlike {path}.")
    files.refuse_unsigned(path)
    imageio = extras.require("imageio.v2", "video", "Recording a video")
    with rendering(env, "rgb_array") as bridge, files.staged(path.absolute()) as draft:
        rate = bridge.first.metadata.get("render_fps", 30)
        if path.suffix.lower() == ".gif":
            # Through memory, since Pillow's writer tries a failed write again as it is collected.
            frames: list[Any] = []
            play(policy, bridge, 1, seed, lambda: frames.append(np.array(bridge.first.render())))
            options = {"duration": 1000 / rate, "loop": 0, "comment": files.SIGNATURE}
            draft.write_bytes(imageio.mimwrite("<bytes>", frames, format="GIF", **options))
            return
        codec = "libx264" if path.suffix.lower() == ".mp4" else "libvpx-vp9"
        signed = ["-metadata", f"comment={files.SIGNATURE}"]
        options = {"fps": rate, "macro_block_size": 2, "codec": codec, "output_params": signed}
        with imageio.get_writer(draft, **options) as writer:
            play(policy, bridge, 1, seed, lambda: writer.append_data(bridge.first.render()))
        # FFmpeg's failures do not reach Python. If it ran out of room, so does this.
        with draft.open("ab", buffering=0) as file:
            size = file.tell()
            for _ in range(2):
                file.write(bytes(2**16))
            file.truncate(size)
