"""Score a saved agent in an environment, or estimate its return from logged data.

python -m apps.evaluate --model=PATH_OR_URL --env=ID [--episodes=100] [--video=FILE] [--json]
python -m apps.evaluate --model=PATH --opponent=OTHER_PATH [--sample]
python -m apps.evaluate --model=FILE.keras --dataset=PATH [--holdout=0.2] [--gamma=1]
"""

import collections
import dataclasses
import json
import math
from pathlib import Path
from typing import Annotated, Any

import pandas as pd

from apps import _flags, _program
from tfrl.agent.loading import load_agent
from tfrl.datasets.splitting import hold_out
from tfrl.errors import InputError
from tfrl.estimation import picture
from tfrl.estimation.estimates import estimate_return
from tfrl.runs import video
from tfrl.runs.folder import RunFolder
from tfrl.runs.policies import open_policy
from tfrl.runs.recorded import as_trained, recorded_task
from tfrl.runs.settings import DatasetSettings, DeviceSettings
from tfrl.runtime import devices, files
from tfrl.runtime.console import rounded
from tfrl.settings import Option
from tfrl.training import evaluation


class Settings(DatasetSettings, DeviceSettings):
    model: Annotated[str | None, Option("A .keras file, a SavedModel, or a server's URL.")] = None
    trust: Annotated[bool, Option("Let the model's file name code to import and run.")] = False
    episodes: Annotated[int, Option("Episodes to play.", at_least=1)] = 100
    seed: Annotated[int, Option("The first episode's seed.", at_least=0)] = evaluation.SCORING_SEED
    sample: Annotated[bool, Option("Sample actions, in place of the greedy ones.")] = False
    render: Annotated[bool, Option("Show the episodes on the screen.")] = False
    video: Annotated[
        str | None, Option("Also write the first episode to a .mp4, .webm or .gif.")
    ] = None
    csv: Annotated[
        str | None, Option("Also write each episode's return, length and metrics to this new file.")
    ] = None
    json: Annotated[bool, Option("Print the result as JSON.")] = False
    gamma: Annotated[
        float | None,
        Option("With --dataset: the discount, if not the agent's.", at_least=0, at_most=1),
    ] = None
    estimate_updates: Annotated[int, Option("With --dataset: updates of the fit.", at_least=1)] = (
        20_000
    )
    include_trained: Annotated[
        bool, Option("With --dataset: also use the episodes that the agent learned from.")
    ] = False
    picture: Annotated[
        str | None, Option("With --dataset: draw the estimates in this .png, .svg or .pdf file.")
    ] = None


def main(_: list[str]) -> None:
    settings = Settings(**_flags.given(Settings))
    if not settings.model:
        raise InputError("--model is needed: a .keras file, a SavedModel, or a server's URL.")
    for name in ("holdout", "reward_range", "include_trained", "picture"):
        if getattr(settings, name) and not settings.dataset:
            raise InputError(f"--{name} is for an estimate from a log, so it needs --dataset.")
    if settings.picture:
        picture.check_destination(settings.picture)
    if settings.csv and settings.dataset:
        raise InputError("--csv lists the episodes that are played, and --dataset plays none.")
    if settings.csv:
        files.refuse_unsigned(Path(settings.csv))
        files.require_writable(Path(settings.csv).parent)
    devices.take(settings.device)
    with devices.full_precision():
        result, text = (estimate if settings.dataset else score)(settings.model, settings)
    print(json.dumps(result) if settings.json else text)


def score(model: str, settings: Settings) -> tuple[dict[str, Any], str]:
    task = recorded_task(model, settings.trust)
    policy = open_policy(model, settings.sample)
    settings = as_trained(settings, _flags.given(Settings), task, _program.remark)
    env, info_metrics = settings.env_config(), settings.info_metrics
    if settings.video:
        video.check_recordable(env)
        video.record(policy, env, Path(settings.video), settings.seed)
    if settings.render:
        with video.rendering(env, "human") as bridge:
            played = evaluation.play(
                policy, bridge, settings.episodes, settings.seed, None, info_metrics
            )
    else:
        played = evaluation.play_in_copies(
            policy, env, settings.episodes, settings.seed, info_metrics
        )
    if settings.csv:
        seeded = played.rename(index=lambda row: settings.seed + row).rename_axis("seed")
        files.write_text(Path(settings.csv), seeded.to_csv(lineterminator="\n"))
    scores = evaluation.summarize(played)
    text = (
        f"Score: {rounded(scores['return'])} ± {rounded(scores['return_std'])} over "
        f"{settings.episodes} episodes of {scores['length']:.1f} steps on average"
    )
    for name in (metric.name for metric in info_metrics if metric.name in scores):
        text += f"\n{name}: {scores[name]:.4g}"
    # JSON has no NaN.
    scores = {name: value for name, value in scores.items() if not math.isnan(value)}
    result: dict[str, Any] = {"mean_return": scores["return"], **scores}
    result["episodes"] = settings.episodes
    if "outcome" in played:
        result["seats"] = by_seat(played)
        text += "\n" + describe_seats(result["seats"])
        if not settings.sample and (played.groupby("seat").nunique() == 1).all(axis=None):
            text += "\nAll games from a seat went alike. With --sample, models vary their moves."
    return result, text


def by_seat(played: pd.DataFrame) -> list[dict[str, int]]:
    seats = sorted(set(played["seat"].tolist()))
    counts = collections.Counter(zip(played["seat"], played["outcome"], strict=True))
    return [
        {"seat": seat} | {name: counts[seat, value] for name, value in evaluation.OUTCOMES.items()}
        for seat in seats
    ]


def describe_seats(seats: list[dict[str, int]]) -> str:
    line = "Seat {seat}: {wins} wins, {draws} draws, {losses} losses"
    return "\n".join(line.format(**seat) for seat in seats)


def estimate(model: str, settings: Settings) -> tuple[dict[str, Any], str]:
    if Path(model).is_dir():
        raise InputError(f"With --dataset, --model takes a .keras file, and {model} is a folder.")
    agent = load_agent(model, settings.trust)
    if not len(agent.trainer.seen.ids):
        settings = as_its_run_held_out(model, settings, _flags.given(Settings))
    if large := settings.large_log(agent.spaces):
        dataset = large.split([settings.holdout or 1.0], trains=False)[0]
        if dataset is None:
            raise InputError(f"--holdout={settings.holdout} picks no episode.")
        lines = [dataset.describe()]
    else:
        dataset = settings.load_dataset(spaces=agent.spaces)
        lines = [dataset.describe()]
        if settings.holdout:
            dataset = hold_out(dataset, settings.holdout, settings.holdout_by)[1]
    if share := settings.holdout:
        lines.append(f"The estimate uses only the episodes that `holdout={share}` keeps out.")
    found = estimate_return(
        agent,
        dataset,
        gamma=settings.gamma,
        sample=settings.sample,
        updates=settings.estimate_updates,
        reward_range=settings.reward_bounds,
        include_trained=settings.include_trained,
    )
    if settings.picture:
        found.plot(settings.picture)
    return found.to_dict(), _program.as_flags("\n".join([*lines, str(found)]))


def as_its_run_held_out(model: str, settings: Settings, given: dict[str, Any]) -> Settings:
    """An earlier release's agent does not know its episodes, but its run folder may."""
    try:
        run = RunFolder(Path(model).parent).read_plan().run
    except InputError:
        return settings
    if not run.dataset or Path(run.dataset).resolve() != Path(str(settings.dataset)).resolve():
        return settings
    share = (settings.holdout if "holdout" in given else run.holdout) or 0
    if not (0 < share <= (run.holdout or 0) or settings.include_trained):
        raise InputError(
            f"This agent was trained with --holdout={run.holdout:g}, so it has seen episodes that "
            "the estimate would use. Give another log, or --include_trained."
        )
    return dataclasses.replace(
        settings, holdout=share, holdout_by=run.holdout_by, reading_rules=run.reading_rules
    )


if __name__ == "__main__":
    _flags.define(Settings)
    _program.run(main, compiles=True)
