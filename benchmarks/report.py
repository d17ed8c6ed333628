"""Turns a row's runs into medians, verdicts and lines of a Markdown table."""

import statistics
from typing import Any

from benchmarks import workloads

Runs = dict[str, list[dict[str, Any]]]  # A side's name to its result in each repeat.

HEADER = (
    "| Work | Side | Figure | Start-up | Compile | Peak memory | Ratio | Target | Result |\n"
    "| --- | --- | ---: | ---: | ---: | ---: | --- | --- | --- |"
)


def advantage(row: workloads.Row, ours: dict[str, Any], theirs: dict[str, Any]) -> float:
    """How many times better one run is than another."""
    ratio = ours["value"] / theirs["value"]
    return ratio if row.unit.endswith("/s") else 1 / ratio


def verdicts(row: workloads.Row, runs: Runs) -> list[dict[str, Any]]:
    """Each of the row's targets whose sides were run, with what was measured."""
    if row.workload["kind"] == "memory":
        return _memory_verdicts(runs)
    found = []
    for (ours, theirs), target in row.targets.items():
        if ours in runs and theirs in runs:
            # Runs of one repeat are neighbours in time, so their ratio cancels a machine's drift.
            # A run of ours that never reached the score counts as nothing; the peer's, as its cap.
            ratio = statistics.median(
                0.0 if our_run.get("capped") else advantage(row, our_run, their_run)
                for our_run, their_run in zip(runs[ours], runs[theirs], strict=True)
            )
            found.append(_verdict(ours, f"{ratio:.2f}x {theirs}", f"{target}x", ratio >= target))
    return found


def lines(row: workloads.Row, runs: Runs) -> list[str]:
    """One line of the table for each side."""
    judged = verdicts(row, runs)
    table: list[str] = []
    for side, results in runs.items():
        own = [verdict for verdict in judged if verdict["side"] == side]
        value = statistics.median(result["value"] for result in results)
        figure = f"{value:,.{0 if value >= 100 else 1}f} {row.unit}"
        if capped := sum(result.get("capped", False) for result in results):
            figure += f" ({capped} of {len(results)} stopped short of the score)"
        threads = results[0]["threads"]
        cells = [
            "" if table else row.title,
            f"{side}, {threads} thread{'s' * (threads > 1)}" if threads else side,
            figure,
            _median(results, "start_up_s", "{:.1f} s"),
            _median(results, "compile_s", "{:.1f} s"),
            _median(results, "peak_mb", "{:,.0f} MB"),
            "; ".join(verdict["measured"] for verdict in own),
            "; ".join(verdict["target"] for verdict in own),
            "; ".join("met" if verdict["met"] else "missed" for verdict in own),
        ]
        table.append(f"| {' | '.join(cells)} |")
    return table


def _memory_verdicts(runs: Runs) -> list[dict[str, Any]]:
    short, long = (statistics.median(run["value"] for run in side) for side in runs.values())
    side, growth = list(runs)[-1], long / short - 1
    limit, growth_limit = workloads.MEMORY_LIMIT_MB, workloads.MEMORY_GROWTH_LIMIT
    return [
        _verdict(
            side, f"{max(short, long):,.0f} MB", f"under {limit:,} MB", max(short, long) < limit
        ),
        _verdict(side, f"{growth:+.1%}", f"under +{growth_limit:.0%}", growth < growth_limit),
    ]


def _verdict(side: str, measured: str, target: str, met: bool) -> dict[str, Any]:
    return {"side": side, "measured": measured, "target": target, "met": met}


def _median(results: list[dict[str, Any]], key: str, pattern: str) -> str:
    if key not in results[0]:
        return ""
    return pattern.format(statistics.median(result[key] for result in results))
