"""Writes the docs' tables of settings and flags from their declarations. `make docs` runs it.

A page asks for a table with a comment, and all up to the closing comment is replaced:

    <!-- settings tfrl.algorithms.ppo.PPOConfig -->
    <!-- end -->

The table holds what the named classes declare, and not what they inherit. With `flags` in place of
`settings`, the names are written as on a command line.
"""

import inspect
import pkgutil
import re
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any, get_origin

from tfrl.agent.registry import AGENTS
from tfrl.settings import Config

PAGES = sorted(Path(__file__).parent.glob("**/*.md"))
BLOCK = re.compile(r"(<!-- (settings|flags) ([\w. ]+) -->\n).*?(<!-- end -->)", re.S)


def declared_by(config: type[Config]) -> list[str]:
    hints = inspect.get_annotations(config)
    return [name for name, hint in hints.items() if get_origin(hint) is Annotated]


def configs_of_agents(config: type[Config], name: str) -> dict[str, type[Config]]:
    """By the agent's name, for those that take this declaration of the setting."""
    return {
        agent.__name__: agent.config_class
        for _, agent in sorted(AGENTS.items())
        if agent.__module__.startswith("tfrl.")
        and issubclass(agent.config_class, config)
        and agent.config_class.options()[name][1] is config.options()[name][1]
    }


def as_cell(value: Any) -> str:
    if value is None or value == "":
        return "none"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:,.10g}"
    return f"`{value}`"


def default_cell(config: type[Config], name: str) -> str:
    """The commonest default, and then each other one with the agents that have it."""
    agents_by_default = defaultdict(list)
    for agent, its_config in (configs_of_agents(config, name) or {"": config}).items():
        agents_by_default[as_cell(getattr(its_config, name))].append(agent)
    usual, *others = sorted(agents_by_default, key=lambda value: -len(agents_by_default[value]))
    exceptions = (f"{value} in {', '.join(agents_by_default[value])}" for value in others)
    return "; ".join([usual, *exceptions])


def row(config: type[Config], name: str, prefix: str) -> str:
    option = config.options()[name][1]
    meaning = option.doc.replace("|", r"\|")
    if option.choices:
        meaning += f" One of {', '.join(f'`{choice}`' for choice in option.choices)}."
    mark = "†" if name in config.adjustable() else ""
    return f"| `{prefix}{name}`{mark} | {default_cell(config, name)} | {meaning} |\n"


def filled(text: str) -> str:
    """A page's text, with each of its tables as the declarations now give it."""

    def block(match: re.Match[str]) -> str:
        opening, kind, classes, closing = match.groups()
        heading, prefix = ("Flag", "--") if kind == "flags" else ("Setting", "")
        configs = map(pkgutil.resolve_name, classes.split())
        rows = "".join(row(each, name, prefix) for each in configs for name in declared_by(each))
        return f"{opening}| {heading} | Default | Meaning |\n| --- | --- | --- |\n{rows}{closing}"

    return BLOCK.sub(block, text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text("utf-8")), "utf-8")
