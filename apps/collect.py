"""Roll out a saved or a random policy into a dataset.

python -m apps.collect [--model=PATH] --env=ID --steps=N --out=PATH
"""

import contextlib
from typing import Annotated

from apps import _flags, _program
from tfrl.datasets.saving import check_destination, save_dataset
from tfrl.errors import InputError
from tfrl.runs.collecting import collect
from tfrl.runs.policies import open_logging_policy
from tfrl.runs.recorded import as_trained, recorded_task
from tfrl.runs.settings import DeviceSettings, EnvSettings
from tfrl.runtime import devices
from tfrl.settings import Option


class Settings(EnvSettings, DeviceSettings):
    model: Annotated[str, Option('A .keras file, a SavedModel, a URL, or "random".')] = "random"
    trust: Annotated[bool, Option("Let the model's file name code to import and run.")] = False
    steps: Annotated[int, Option("Transitions to collect.", at_least=1)] = 10_000
    out: Annotated[
        str | None,
        Option("A new .npz, .h5, .csv or .parquet file; with no suffix, Minari's folder."),
    ] = None
    sample: Annotated[bool, Option("Sample actions, in place of the greedy ones.")] = False
    noise: Annotated[
        float,
        Option(
            "A Gaussian's deviation, with bounds at -1 and 1; or a random choice's chance.",
            at_least=0,
        ),
    ] = 0.0
    random_share: Annotated[
        float, Option("The share of episodes that are wholly random.", at_least=0, at_most=1)
    ] = 0.0
    seed: Annotated[int, Option("Seeds the episodes and the noise.", at_least=0)] = 0


def main(_: list[str]) -> None:
    settings = Settings(**_flags.given(Settings))
    if not (out := settings.out):
        raise InputError("--out is needed, for example --out=log.npz.")
    devices.take(settings.device)
    if settings.model != "random":
        task = recorded_task(settings.model, settings.trust)
        settings = as_trained(settings, _flags.given(Settings), task, _program.remark)
    env = settings.env_config()
    with contextlib.closing(env.make()) as example:
        check_destination(out, example.observation_space)
    policy = (
        None if settings.model == "random" else open_logging_policy(settings.model, settings.sample)
    )
    dataset = collect(
        policy,
        env,
        settings.steps,
        noise=settings.noise,
        random_share=settings.random_share,
        seed=settings.seed,
    )
    save_dataset(dataset, out, env_spec=example.spec)
    print(f"{_program.as_flags(dataset.describe())}\nDataset: {out}")


if __name__ == "__main__":
    _flags.define(Settings)
    _program.run(main)
