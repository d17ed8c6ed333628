"""Parquet files that are too large to hold, shuffled on disk into shards that are not."""

import dataclasses
import functools
import hashlib
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfrl.datasets.dataset import Dataset, Origin
from tfrl.datasets.formats import files, parquet
from tfrl.datasets.identities import SeenEpisodes, coins, identify
from tfrl.datasets.loading import with_agents_spaces
from tfrl.datasets.matching import spaces_of
from tfrl.datasets.splitting import ROW_FIELDS
from tfrl.datasets.table.roles import Columns, is_wanted
from tfrl.datasets.table.spaces import LoadOptions
from tfrl.datasets.table.table import Part, Table, fits_in_memory, reading
from tfrl.datasets.table.transitions import infer_spaces, load_table
from tfrl.errors import InputError
from tfrl.runtime.files import writing

# A log of more rows than this is not held whole, even if it would fit.
MOST_ROWS_HELD = 1_000_000
# A piece that is read, a shard and a held-out part each have at most these rows and bytes.
_ROWS, _BYTES = 200_000, 2**26


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ShardedDataset(Dataset):
    """The first of `count` shards, each a random draw of whole episodes, all of one length.

    Attributes:
        seen: The episodes of all the shards.
        digest: Of all the rows, as bytes.
    """

    count: int
    shard: Callable[[int], Dataset]
    seen: SeenEpisodes
    digest: np.ndarray


class LargeLog:
    """It is read in pieces, and an episode that crosses from one to the next becomes two."""

    def __init__(self, paths: Sequence[Path], patterns: Columns, options: LoadOptions) -> None:
        self._paths, self._patterns, self.options = paths, patterns, options
        self._is_wanted = functools.cache(functools.partial(is_wanted, patterns=patterns))
        sizes = [parquet.size_of(path, self._is_wanted) for path in paths]
        self.rows, self._bytes = map(sum, zip(*sizes, strict=True))
        self._limit = min(_ROWS, max(_BYTES * self.rows // max(self._bytes, 1), 1))

    @classmethod
    def at(cls, path: Path, patterns: Columns, options: LoadOptions) -> "LargeLog | None":
        """None unless `path` stands for Parquet files that are too large to hold."""
        if not options.has_new_rules or not (paths := files.parquet_files(path)):
            return None
        with reading(path):
            log = cls(paths, patterns, options)
        return None if log.rows <= MOST_ROWS_HELD and fits_in_memory(log._bytes, log.rows) else log

    def split(self, edges: Sequence[float], trains: bool = True) -> list[Dataset | None]:
        """For each span of coins up to an edge, its episodes with the lowest ones; then the rest.

        Those are a `ShardedDataset`, which is made only if the caller `trains`.
        """
        held, shards = [_Lowest(self._limit) for _ in edges], _Shards(self.rows // self._limit + 1)
        digest, extremes = hashlib.sha256(), [np.inf, -np.inf]
        for piece in self._pieces():
            rows = _packed(piece)
            digest.update(rows.tobytes())
            extremes = [
                min(extremes[0], piece.rewards.min()),
                max(extremes[1], piece.rewards.max()),
            ]
            spans = np.searchsorted(edges, coins(rows["episode"]), side="right")
            for span, lowest in enumerate(held):
                lowest.add(rows[spans == span])
            if trains:
                shards.add(rows[spans == len(edges)])
        note = f"its {self.rows:,} rows are too many to hold, so this describes a random part"
        like = dataclasses.replace(piece, notes=(*piece.notes, note))
        unpack = functools.partial(_unpacked, like, (float(extremes[0]), float(extremes[1])))
        parts = [unpack(rows) if len(rows := each.rows()) else None for each in held]
        return [*parts, shards.dataset(unpack, digest.digest()) if trains else None]

    def _pieces(self) -> Iterator[Dataset]:
        """Labels keep their numbers from piece to piece, and new ones are added."""
        options = self.options
        if options.observation_space is None:
            stride = math.ceil(self.rows / self._limit)
            sample = [part for path in self._paths for part in self._parts(path, stride)]
            spaces = infer_spaces(
                Table(str(self._paths[0].parent), sample), self._patterns, options
            )
            options = with_agents_spaces(dataclasses.replace(options, action_range=None), spaces)
            del sample
        for path in self._paths:
            for part in self._parts(path, stride=1):
                yield (piece := load_table(Table(part.source, [part]), self._patterns, options))
                if options.may_grow:
                    grown = dataclasses.replace(spaces_of(piece), columns=options.known_columns)
                    options = with_agents_spaces(options, grown)

    def _parts(self, path: Path, stride: int) -> Iterator[Part]:
        with reading(path):
            yield from parquet.read_in_pieces(path, self._is_wanted, self._limit, stride)


class _Lowest:
    """The episodes with the lowest identities, up to about `most` rows."""

    def __init__(self, most: int) -> None:
        self._most, self._rows = most, list[np.ndarray]()

    def add(self, rows: np.ndarray) -> None:
        self._rows.append(rows)
        if sum(map(len, self._rows)) > 2 * self._most:
            self._rows = [self.rows()]

    def rows(self) -> np.ndarray:
        rows = np.concatenate(self._rows)
        if len(rows) <= self._most:
            return rows
        return rows[rows["episode"] <= np.partition(rows["episode"], self._most)[self._most]]


class _Shards:
    """Files of packed rows, which are deleted with the last dataset that reads them."""

    def __init__(self, count: int) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="tfrl-shards-")
        self._random, self._sizes = np.random.default_rng(0), np.zeros(count, np.int64)
        self._seen = SeenEpisodes()

    def add(self, rows: np.ndarray) -> None:
        self._dtype, ends = rows.dtype, rows["ends"]
        self._seen = self._seen.including(rows["episode"][ends])
        shards = self._random.integers(len(self._sizes), size=ends.sum())[np.cumsum(ends) - ends]
        counts = np.bincount(shards, minlength=len(self._sizes))
        self._sizes += counts
        parts = np.split(rows[np.argsort(shards, kind="stable")], np.cumsum(counts)[:-1])
        with writing(Path(self._folder.name)):
            for number, part in enumerate(parts):
                with Path(self._folder.name, str(number)).open("ab") as file:
                    file.write(part.tobytes())

    def dataset(self, unpack: Callable[[np.ndarray], Dataset], digest: bytes) -> ShardedDataset:
        if not len(numbers := np.flatnonzero(self._sizes)):
            raise InputError("`holdout` leaves no episode to train on.")

        def shard(index: int) -> Dataset:
            rows = np.fromfile(Path(self._folder.name, str(numbers[index])), self._dtype)
            return unpack(np.resize(rows, self._sizes.max()))

        whole = np.frombuffer(digest, np.uint8)
        return ShardedDataset(
            **vars(shard(0)), count=len(numbers), shard=shard, seen=self._seen, digest=whole
        )


def _arrays(dataset: Dataset) -> dict[str, object]:
    return {name: each for name in ROW_FIELDS if (each := getattr(dataset, name)) is not None}


def _packed(dataset: Dataset) -> np.ndarray:
    """One record a row, which also holds its episode's identity and whether it is the last."""
    columns = {str(place): each for place, each in enumerate(tf.nest.flatten(_arrays(dataset)))}
    columns["episode"] = np.repeat(identify(dataset), dataset.episode_lengths)
    columns["ends"] = dataset.terminated | dataset.truncated
    rows = np.empty(len(dataset), [(k, each.dtype, each.shape[1:]) for k, each in columns.items()])
    for name, column in columns.items():
        rows[name] = column
    return rows


def _unpacked(like: Dataset, reward_range: tuple[float, float], rows: np.ndarray) -> Dataset:
    columns = [np.ascontiguousarray(rows[str(place)]) for place in range(len(rows[0]) - 2)]
    ends = np.r_[rows["ends"][:-1], True]
    fields = tf.nest.pack_sequence_as(_arrays(like), columns)
    origin = Origin(rows["episode"][ends], reward_range)
    return dataclasses.replace(like, **fields, episode_returns=np.empty(0), origin=origin)
