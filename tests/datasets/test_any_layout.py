"""Any episodes, in any layout, order and interleaving, read back the same or are refused."""

import itertools
import random

import h5py
import numpy as np
import pandas as pd

from tfrl.datasets.loading import load_dataset
from tfrl.errors import InputError

LIMIT = 4
LABELS = ["down", "left", "up"]
FORMATS = ["frame", "csv", "tsv", "jsonl", "parquet", "npz", "h5", "xlsx"]


def make_rows(draw, closing):
    """Rows by stream, and each episode's expected transitions. Every observation is unique."""
    counter, streams, episodes = itertools.count(1), [], []
    for stream in range(draw.randint(1, 3)):
        rows = []
        for number in range(count := draw.randint(1, 3)):
            # A shorter last episode might have terminated, or have been cut by the file's end.
            length, steps = LIMIT if number == count - 1 else draw.randint(1, LIMIT), []
            seen = [next(counter) + 0.5 for _ in range(length + 1)]
            for step in range(length + (closing == "final row")):
                real, last = step < length, step == length - 1
                action = draw.randrange(3)
                row = {
                    "obs": seen[step],
                    "next_obs": seen[min(step + 1, length)],
                    "action": action if real else None,
                    "reward": seen[step] * 2 if real else None,
                    "action_prob": 1 / seen[step] if real else None,
                    "terminated": last and length < LIMIT,
                    "truncated": last and length == LIMIT,
                    "done": last,
                    "episode_start": step == 0,
                    "env_id": stream,
                    "own_id": number,
                    "unique_id": len(episodes),
                    "count": step,
                    "clock": len(rows),
                }
                rows.append(row)
                if real and (closing or not row["truncated"]):
                    reached = seen[step + (not last or bool(closing))]
                    values = (action, row["reward"], round(row["action_prob"], 6))
                    steps.append((seen[step], reached, *values, row["terminated"]))
            episodes.append(steps)
        streams.append(rows)
    return streams, sorted(episodes)


def make_table(draw):
    """A log that holds what its order needs, or else shows that something is amiss."""
    closing = draw.choice([None, "next_obs", "final row"])
    streams, episodes = make_rows(draw, closing)
    order = draw.choice(["in turn", "interleaved", "reversed", "shuffled"])
    turns = [i for i, rows in enumerate(streams) for _ in rows]
    if order != "in turn":
        draw.shuffle(turns)
    frame = pd.DataFrame([streams[i].pop(0) for i in turns])
    if order in ("reversed", "shuffled"):
        frame = frame[::-1] if order == "reversed" else frame.sample(frac=1, random_state=0)

    ids = draw.choice([None, "own_id", "unique_id"])
    ends = draw.choice([["terminated", "truncated"], ["done"], ["episode_start"], []])
    ends = ends or ([] if ids else ["done"])
    steps = ["clock", "date", *(["count"] if ids else [])]
    step = draw.choice([*steps, None] if order in ("in turn", "interleaved") else steps)
    frame["date"] = (pd.Timestamp("2023-12-30") + pd.to_timedelta(frame.clock, "D")).dt.strftime(
        draw.choice(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y %H:%M"])
    )
    if draw.random() < 0.3:
        frame["action"] = frame.action.map(dict(enumerate(LABELS)))
    kept = ["obs", "action", "reward", "action_prob", *ends]
    kept += ["next_obs"] * (closing == "next_obs") + ["env_id"] * (ids != "unique_id")
    table = frame[kept].assign(**{k: frame[v] for k, v in [("episode", ids), ("step", step)] if v})
    damaged = step is not None and draw.random() < 0.15
    if damaged:
        doubled = draw.choice(np.flatnonzero(table.action.notna()).tolist())
        damaged = frame["count"].iloc[doubled] > 0  # Two one-step episodes may well be equal.
        table = table.iloc[sorted([*range(len(table)), *[doubled] * int(damaged)])]
    return table[draw.sample(list(table), len(table.columns))], episodes, damaged


def write(table, path):
    arrays = {
        name: np.array(cells.fillna("").tolist(), "S")
        if cells.dtype.kind == "O"
        else cells.to_numpy()
        for name, cells in table.items()
    }
    match path.suffix:
        case ".csv":
            table.to_csv(path, sep=";", decimal=",", index=False)
        case ".tsv":
            table.to_csv(path, sep="\t")
        case ".jsonl":
            table.to_json(path, orient="records", lines=True)
        case ".parquet":
            table.to_parquet(path, index=False)
        case ".xlsx":
            table.to_excel(path, index=False)
        case ".npz":
            np.savez(path, **arrays)
        case ".h5":
            with h5py.File(path, "w") as file:
                file.update(arrays)


def episodes_of(log):
    chances = [round(chance, 6) for chance in log.action_probabilities.tolist()]
    arrays = (log.observations[:, 0], log.next_observations[:, 0], log.actions, log.rewards)
    steps = list(zip(*(a.tolist() for a in arrays), chances, log.terminated.tolist(), strict=True))
    stops = np.flatnonzero(log.terminated | log.truncated) + 1
    return sorted(steps[start:stop] for start, stop in itertools.pairwise([0, *stops]))


def test_a_log_reads_back_the_same_or_is_refused(tmp_path):
    refused = []
    for seed in range(120):
        draw, folder = random.Random(seed), tmp_path / str(seed)
        table, expected, damaged = make_table(draw)
        kind, source = FORMATS[seed % len(FORMATS)], table
        if kind != "frame":
            source = folder
            folder.mkdir()
            cut = draw.choice([0, draw.randrange(len(table))])
            for number, part in enumerate([table[:cut], table[cut:]] if cut else [table]):
                write(part, folder / f"day{number + 9}.{kind}")
        try:
            log = load_dataset(source, max_episode_steps=LIMIT, action_labels=LABELS)
        except InputError as error:
            # Only a doubled row, or an episode that crosses files with no step, is in doubt.
            assert damaged or "earlier file" in str(error), (seed, error)
            assert "`columns=" in str(error), (seed, error)
            refused.append(seed)
        else:
            assert episodes_of(log) == expected, seed
    assert 0 < len(refused) < 30
