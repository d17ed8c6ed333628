"""Which of a table's columns plays which role."""

import re
from collections.abc import Mapping, Sequence

from tfrl.datasets.dataset import abbreviate
from tfrl.datasets.names import normalize
from tfrl.datasets.table.table import FILE, Table
from tfrl.errors import InputError, argument

Columns = dict[str, tuple[str, ...]]

_OBSERVATIONS = "observations observation obs states state state_feature state_features s"
_NEXT = "next_{0} {0}_next new_{0} {0}_prime"
KNOWN_NAMES = {
    "observations": _OBSERVATIONS,
    "actions": "actions action acts act a",
    "rewards": "rewards reward rews rew r next.reward",
    "next_observations": " ".join([*map(_NEXT.format, _OBSERVATIONS.split()), "sp"]),
    "terminals": "terminals terminal terminated terminateds terminations is_terminal",
    "timeouts": "timeouts timeout truncated truncateds truncations time_limit_truncated",
    "done": "done dones is_done next.done",
    "episode": "episode episodes episode_id episode_ids episode_index episode_number eps_id "
    "trajectory trajectory_id traj_id",
    "episode_starts": "episode_starts episode_start is_first",
    "episode_ends": "episode_ends episode_end episode_terminals",
    "final_rows": "final_rows is_last",
    "stream": "stream_id env_id env_ids env_index env_idx",
    "step": "step timestep step_id step_index transition_number frame_index",
    "action_mask": "action_mask action_masks",
    "next_action_mask": "next_action_mask next_action_masks",
    "action_probability": "action_probability action_probabilities action_prob action_probs "
    "propensity propensity_score pscore all_action_probabilities",
    "action_log_probability": "action_log_probability action_log_prob action_logp log_probability "
    "log_prob",
}
SPACE_ROLES = ("observations", "actions", "next_observations")
MASK_ROLES = ("action_mask", "next_action_mask")
VECTOR_ROLES = (*SPACE_ROLES, *MASK_ROLES, "action_probability")
ID_ROLES = ("stream", "episode")
END_FLAGS = ("terminals", "timeouts", "done", "episode_ends", "final_rows")
PROBABILITY_ROLES = ("action_probability", "action_log_probability")

# These name a role only where no other name does.
_WEAK_NAMES = {"s", "a", "r", "sp", "nextreward", "nextdone", "allactionprobabilities"}
_ROLE_OF = {normalize(name): role for role, names in KNOWN_NAMES.items() for name in names.split()}
# `columns` takes any known name for its role. stream is not a known name, since a column of that
# name may be a measured flow.
_ROLE_KEYS = _ROLE_OF | {"stream": "stream", "islast": "episode_ends"}
# One of several columns that share a role: obs.speed, obs/speed or obs_speed.
_MEMBER = re.compile(
    r"([^./]+)[./].|((?:next[_ ])?(?:obs(?:ervations?)?|action[_ ]masks?))[_ ](?!.*next).",
    re.IGNORECASE,
)


def parse_columns(columns: str | Mapping[str, str | Sequence[str]] | None) -> Columns:
    """The name patterns for each role, from "role=a+b,role=c" or a mapping. "role=" has none."""
    pairs: list[tuple[str, str | Sequence[str] | None]]
    if isinstance(columns, str):
        items = [item.partition("=") for item in columns.split(",") if item.strip()]
        pairs = [(key, value.strip() if equals else None) for key, equals, value in items]
    else:
        pairs = list((columns or {}).items())
    patterns: Columns = {}
    for key, value in pairs:
        role = _ROLE_KEYS.get(normalize(key))
        if role is None or value is None:
            raise InputError(
                f"`columns` cannot use {key!r}: write ROLE=NAME,ROLE=NAME+NAME with the roles "
                + ", ".join(KNOWN_NAMES)
            )
        if role in patterns:
            raise InputError(f"`columns` gives {role} twice; join several columns with +")
        names = [value] if isinstance(value, str | int) else value
        patterns[role] = tuple(str(name) for name in names if name != "")
    return patterns


def is_wanted(name: str, patterns: Columns) -> bool:
    """Whether a column of this name could play a role."""
    parts = [part for each in patterns.values() for one in each for part in (one, *one.split("+"))]
    return _known_role(name) is not None or any(matching(part, [name]) for part in parts)


def matching(pattern: str, names: Sequence[str]) -> list[str]:
    """The names that `pattern` stands for; exact spelling wins, and * is a wildcard."""
    pattern = pattern.strip()
    if pattern in names:
        return [pattern]
    if "*" not in pattern:
        return [name for name in names if normalize(name) == normalize(pattern)]
    wildcard = re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern))), re.IGNORECASE)
    return _in_order([name for name in names if wildcard.fullmatch(name)])


def assign_roles(table: Table, patterns: Columns) -> Columns:
    """Give each role its columns: those that `patterns` name, or else those of a known name."""
    roles = {role: _named(table, role, given) for role, given in patterns.items()}
    wild = [role for role in roles if any("*" in pattern for pattern in patterns[role])]
    taken = {name for role in roles if role not in wild for name in roles[role]}

    # Without a column s, one named sp is a set point, not the state that follows s.
    ignored = () if any(_stem(name) == "s" for name in table.names) else ("sp",)
    spellings: dict[str, dict[str, list[str]]] = {}
    for name in table.names:
        known = None if name in taken else _known_role(name)
        if known and known[0] not in roles and _stem(known[1]) not in ignored:
            spellings.setdefault(known[0], {}).setdefault(known[1], []).append(name)
    roles |= {role: _choose(table, role, options) for role, options in spellings.items()}

    # A wildcard leaves the columns of other roles alone, and the narrower of two goes first.
    taken = {name for role in roles if role not in wild for name in roles[role]}
    for role in sorted(wild, key=lambda role: len(roles[role])):
        roles[role] = tuple(name for name in roles[role] if name not in taken)
        taken.update(roles[role])
        if not roles[role]:
            raise InputError(
                f"`columns` gives {'+'.join(patterns[role])!r} for {role}, but those columns have "
                "other roles; name them in full"
            )
    if roles.get("terminals") and roles.get("timeouts") and "done" not in patterns:
        roles.pop("done", None)
    roles = {role: roles[role] for role in KNOWN_NAMES if roles.get(role)}
    _check_roles(table, roles)
    if "next_observations" in roles:
        _pair_next_observations(table, roles, patterns)
    return roles


def named_categories(table: Table, patterns: Sequence[str], roles: Columns) -> set[str]:
    """The columns that the user calls categories. Each must be an observation or an action."""
    usable, found = [name for role in SPACE_ROLES for name in roles.get(role, ())], set()
    for pattern in patterns:
        for part in [pattern] if pattern in table.names else re.split("[+,]", pattern):
            if not (names := matching(part, usable)):
                raise InputError(
                    f"`categories` gives {part!r}, which is none of the observations and actions "
                    f"of {table.source}: {abbreviate(usable, most=30)}"
                )
            found.update(names)
    return found


def _known_role(name: str) -> tuple[str, str] | None:
    """The role of a column such as obs, obs_3 or obs.speed, and its group's pattern."""
    if role := _ROLE_OF.get(normalize(name)):
        return role, name
    stems = [_stem(name)]
    if member := _MEMBER.match(name):
        stems.append(normalize(member[1] or member[2]))
    stem = next((stem for stem in stems if _ROLE_OF.get(stem) in VECTOR_ROLES), None)
    return None if stem is None else (_ROLE_OF[stem], stem + "_*")


def _stem(name: str) -> str:
    return normalize(name).rstrip("0123456789")


def _choose(table: Table, role: str, options: dict[str, list[str]]) -> tuple[str, ...]:
    strong = {key: names for key, names in options.items() if normalize(key) not in _WEAK_NAMES}
    options = strong or options
    # Of two counters, such as the steps of a run and of an episode, either orders the rows.
    if len(options) > 1 and role != "step":
        raise InputError(
            f"{table.source}: {role} could be {abbreviate(list(options), ' or ')}; say which, as "
            f"in {argument('columns', f'{role}={next(iter(options))}')}"
        )
    return tuple(_in_order(next(iter(options.values()))))


def _named(table: Table, role: str, patterns: Sequence[str]) -> tuple[str, ...]:
    found = []
    for pattern in patterns:
        for part in [pattern] if pattern in table.names else pattern.split("+"):
            names = matching(part, table.names)
            if not names and role in ID_ROLES and part.strip() == FILE:
                names = [FILE]
            if not names or (len(names) > 1 and "*" not in part):
                raise InputError(
                    f"`columns` gives {part!r} for {role}, which names {len(names) or 'none'} of "
                    f"the columns of {table.source}: {table.listing()}"
                )
            found += names
    return tuple(dict.fromkeys(found))


def _in_order(names: list[str]) -> list[str]:
    """Numbered columns in the order of their numbers (x2 before x10), others as in the file."""
    if len({re.sub(r"\d+", "", normalize(name)) for name in names}) > 1:
        return names
    return sorted(names, key=lambda name: [int(digits) for digits in re.findall(r"\d+", name)])


def _pair_next_observations(table: Table, roles: Columns, patterns: Columns) -> None:
    """Put next_x and next_y in the order of x and y, whatever their order in the file."""
    current, following = roles["observations"], roles["next_observations"]
    named = "next_observations" in patterns
    by_name = {
        re.sub(r"next|new|prime|(?<=^s)p(?=\d*$)", "", normalize(name), count=1): name
        for name in following
    }
    paired = tuple(by_name.get(normalize(name), "") for name in current)
    known = [name for name in table.names if (_known_role(name) or [""])[0] == "observations"]
    if all(paired) and (not named or len(paired) == len(following)):
        roles["next_observations"] = paired
    elif named:
        return
    elif "observations" in patterns and list(current) != _in_order(known):
        # The user chose other observations than these belong to, so the next row gives them.
        del roles["next_observations"]
    elif len(set(map(_stem, following))) > 1 and _endings(current) != _endings(following):
        raise InputError(
            f"{table.source}: {abbreviate(following, '+')} do not pair up with "
            f"{abbreviate(current, '+')}; give them in order, as in "
            '`columns="next_observations=NAME+NAME"`, or leave them out by '
            '`columns="next_observations="`'
        )


def _endings(names: Sequence[str]) -> list[list[str]]:
    return [re.findall(r"\d+|[^\W\d_]+", name.casefold())[-1:] for name in names]


def _check_roles(table: Table, roles: Columns) -> None:
    if missing := [role for role in ("observations", "actions") if role not in roles]:
        missing += ["rewards"] * ("rewards" not in roles)
        example = ",".join(f"{role}=NAME" + "+NAME" * (role == "observations") for role in missing)
        raise InputError(
            f"{table.source} has no column known as {' or '.join(missing)}; name yours with "
            f"{argument('columns', example)}. Its columns are: {table.listing()}"
        )
    for role, names in roles.items():
        if len(names) > 1 and role not in (*VECTOR_ROLES, *ID_ROLES):
            raise InputError(f"`columns` must give one column for {role}, not {abbreviate(names)}")
    if "next_action_mask" in roles and "action_mask" not in roles:
        raise InputError(
            f'{table.source} has a next mask but no mask; name it by `columns="action_mask=NAME"`'
        )
