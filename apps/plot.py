"""Compare runs and sweeps.

    python -m apps.plot FOLDER... [--out=comparison.png] [--metric=val_return]

Runs that differ only by seed form a group. Prints each group's interquartile mean score with a
bootstrap interval, and draws its learning curve with a band across the seeds.
"""

from pathlib import Path

from absl import flags

from apps import _program
from tfrl.errors import InputError
from tfrl.sweeps.comparison import gather, score_table
from tfrl.sweeps.picture import draw_comparison

OUT = flags.DEFINE_string("out", "comparison.png", "The picture: .png, .svg or .pdf.")
METRIC = flags.DEFINE_string("metric", "val_return", "The column of metrics.csv to draw.")
TOP = flags.DEFINE_integer("top", 8, "How many of a task's best groups to draw.", 1, 30)


def main(folders: list[str]) -> None:
    if not folders:
        raise InputError("Name at least one run or sweep folder: python -m apps.plot FOLDER...")
    groups = gather(map(Path, folders))
    draw_comparison(groups, METRIC.value, TOP.value, Path(OUT.value))
    _program.say(f"{score_table(groups)}\nPicture: {OUT.value}")


if __name__ == "__main__":
    _program.run(main, takes_arguments=True)
