"""The docs' Python examples run, and what they name exists."""

import pkgutil
import re

import pytest

import tfrl
from docs import generate
from tests.toys import ROOT
from tfrl.agent.registry import AGENTS

PAGES = [
    ROOT / "README.md",
    ROOT / "saved_models/zoo/README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S), 1)
}


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(EXAMPLES[name], name, "exec"), {"__name__": "__main__"})


@pytest.mark.quick
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), (path, anchor)


@pytest.mark.quick
def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text()
    assert [name for name in tfrl.__all__ if not re.search(rf"`(tfrl\.)?{name}`", reference)] == []


@pytest.mark.quick
def test_the_tables_of_settings_are_current():
    texts = {page.name: page.read_text("utf-8") for page in generate.PAGES}
    stale = [name for name, text in texts.items() if generate.filled(text) != text]
    assert not stale, "Run `make docs`."


@pytest.mark.quick
def test_every_setting_has_one_row():
    text = "".join(page.read_text("utf-8") for page in generate.PAGES)
    names = [name for block in generate.BLOCK.finditer(text) for name in block[3].split()]
    tabled = list(map(pkgutil.resolve_name, names))
    assert len(set(tabled)) == len(tabled)

    built_in = [agent for agent in AGENTS.values() if agent.__module__.startswith("tfrl.")]
    configs = [*tabled, *(agent.config_class for agent in built_in)]
    declaring = {base for each in configs for base in each.__mro__ if generate.declared_by(base)}
    assert declaring == set(tabled)


@pytest.mark.quick
def test_a_table_names_the_agents_whose_default_differs():
    page = "Before\n<!-- settings tfrl.AgentConfig -->\nOld\n<!-- end -->\nAfter"
    lines = generate.filled(page).splitlines()
    assert (lines[0], lines[-1]) == ("Before", "After") and "Old" not in lines
    assert any(
        line.startswith("| `layer_norm` | `False`; `True` in A2C, DQN, PQN |") for line in lines
    )
