"""What a file may ask for on its own, and what it may tell about the user's own environment.

A model or a run folder can come from anyone. Its names lead only to the simulators and wrappers
that tfrl knows, unless the user gives the name again or says that they trust the file.
"""

import re
from collections.abc import Iterable, Mapping

import gymnasium

from tfrl.envs import ids, wrappers
from tfrl.envs.config import EnvConfig
from tfrl.errors import InputError

# None of these opens a file or a window, imports a library, or calls one of its arguments.
_GYMNASIUM = (
    "AddRenderObservation AddWhiteNoise AtariPreprocessing ClipAction ClipReward DelayObservation "
    "DiscretizeAction DiscretizeObservation DtypeObservation FilterObservation FlattenObservation "
    "FrameStackObservation GrayscaleObservation MaxAndSkipObservation NormalizeObservation "
    "NormalizeReward ObstructView OrderEnforcing RecordEpisodeStatistics RepeatAction "
    "RescaleAction RescaleObservation ReshapeObservation ResizeObservation StickyAction "
    "TimeAwareObservation TimeLimit"
)
_MINIGRID = (
    "ActionBonus DictObservationSpaceWrapper DirectionObsWrapper FlatObsWrapper FullyObsWrapper "
    "ImgObsWrapper NoDeath OneHotPartialObsWrapper PositionBonus ReseedWrapper RGBImgObsWrapper "
    "RGBImgPartialObsWrapper StochasticActionWrapper SymbolicObsWrapper ViewSizeWrapper"
)
_HARMLESS = {f"minigrid.wrappers.{name}" for name in _MINIGRID.split()} | {
    f"{module}{name}"
    for name in _GYMNASIUM.split()
    for module in ("", "gymnasium.wrappers.", f"{getattr(gymnasium.wrappers, name).__module__}.")
}
# A stock simulator's argument that leads out of it, as MuJoCo's `xml_file` does.
_NAMES_A_FILE = re.compile("file|path|dir|folder", re.IGNORECASE)


def is_stock(config: EnvConfig) -> bool:
    """EnvPool makes nothing but its own environments, whatever the name."""
    is_id = isinstance(config.env, str) and ":" not in config.env
    return is_id and (config.vectorization == "envpool" or ids.is_stock(config.env))


def is_harmless(wrapper: wrappers.Wrapper) -> bool:
    name = wrappers.name_of(wrapper).partition("(")[0]
    return name.strip().replace(":", ".") in _HARMLESS


def holds_text(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(map(holds_text, value.values()))
    return (
        any(map(holds_text, value)) if isinstance(value, list | tuple) else isinstance(value, str)
    )


def private_arguments(config: EnvConfig) -> list[str]:
    """The arguments that may be a password or a path, which no shared file or message holds."""
    return [
        name
        for name, value in config.kwargs.items()
        if holds_text(value) and (not is_stock(config) or _NAMES_A_FILE.search(name))
    ]


def shareable_name(wrapper: wrappers.Wrapper) -> str:
    """A user's own wrapper loses its arguments if any is text, and then has to be given again."""
    text = wrappers.name_of(wrapper)
    name, _, arguments = text.partition("(")
    is_private = re.search("['\"]", arguments) and not is_harmless(wrapper)
    return f"<the wrapper {name.strip()} with arguments in text>" if is_private else text


def foreign_wrappers(recorded: Iterable[wrappers.Wrapper]) -> list[str]:
    """The names that would be imported. One in angle brackets is refused with its own advice."""
    names = (wrappers.name_of(each) for each in recorded if not is_harmless(each))
    return [name.partition("(")[0] for name in names if not name.startswith("<")]


def require_trusted(recorded: EnvConfig) -> None:
    """Raise unless the arguments and wrappers that a file records are harmless."""
    foreign = foreign_wrappers([*recorded.wrappers, *recorded.training_wrappers])
    parts = [f"the argument {name!r}" for name in private_arguments(recorded)]
    parts += [f"the wrapper {name!r}" for name in foreign]
    if parts:
        raise InputError(
            f"The model's file names {' and '.join(parts)}, and a file alone may not choose what "
            "code runs. Give all of it again in a tfrl.EnvConfig, or load the agent with "
            "tfrl.load_agent(path, trust=True)."
        )
