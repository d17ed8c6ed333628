"""Keeping the newest working version of a model loaded."""

import contextlib
import dataclasses
import gc
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfrl.errors import InputError
from tfrl.serving.batching import check_outputs
from tfrl.serving.meanings import changed_meanings, has_added_actions, recorded_spaces
from tfrl.serving.saved_policy import GRAPH_FILE, SavedModel
from tfrl.serving.signatures import DEFAULT_SIGNATURE, Arrays, Signature, count_rows
from tfrl.serving.versions import version_folders
from tfrl.serving.warmup import read_warmup_requests
from tfrl.spaces.readings import has_gaps
from tfrl.spaces.spaces import Spaces

_Fingerprint = set[tuple[Path, int, int]]


@dataclasses.dataclass(frozen=True)
class VersionStatus:
    """A version's state under TensorFlow Serving's names: LOADING, AVAILABLE or END.

    `tried` stands for the files that were loaded or refused, which need no second try.
    """

    state: str
    error: str = ""
    tried: _Fingerprint | None = dataclasses.field(default=None, compare=False)


class LiveVersion(NamedTuple):
    """`spaces` are those that tfrl recorded with it, if it did."""

    number: int
    model: SavedModel
    spaces: Spaces | None = None

    @property
    def has_gaps(self) -> bool:
        return bool(self.spaces and any(map(has_gaps, self.spaces.leaves.values())))


class ModelStore:
    """The newest version under `base` that loads and answers its warm-up requests.

    One thread refreshes it while others read. `live` and `statuses` are replaced whole, and a
    request keeps the model that it began with, so a swap needs no lock and drops nothing.
    Unless `allow_signature_changes`, it passes over a version that would break today's clients.
    """

    live: LiveVersion

    def __init__(
        self, base: Path, report: Callable[[str], None], allow_signature_changes: bool = False
    ) -> None:
        self._base = base
        self._report = report
        self._allow_signature_changes = allow_signature_changes
        self.called_signatures = {DEFAULT_SIGNATURE}
        self._replaced_a_model = False
        self.statuses: dict[int, VersionStatus] = {}
        if not version_folders(base):
            raise InputError(_why_no_versions(base))
        self._load_newest(serving=None)
        if not hasattr(self, "live"):
            raise InputError(f"no version works: {self.statuses[max(self.statuses)].error}")
        self._report_errors(since={})

    def refresh(self) -> None:
        """Move to the newest version that works, which is an older one if ours was deleted."""
        if self._replaced_a_model:
            # A loaded model is full of cycles. By now its last requests have been answered.
            gc.collect()
        before, serving = self.statuses, self.live
        self._load_newest(serving)
        self._report_errors(since=before)
        self._replaced_a_model = self.live is not serving
        if self._replaced_a_model:
            self._report(f"Now serving version {self.live.number}")

    @contextlib.contextmanager
    def watching(self, seconds: float) -> Iterator[None]:
        """Refresh in the background every so many `seconds`, or never if that is zero."""
        stop = threading.Event()

        def watch() -> None:
            while seconds and not stop.wait(seconds):
                # The folder may be changing under us or briefly unmounted: look again next time.
                with contextlib.suppress(OSError):
                    self.refresh()

        thread = threading.Thread(target=watch, name="versions")
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _load_newest(self, serving: LiveVersion | None) -> None:
        folders, served = version_folders(self._base), serving.number if serving else None
        self.statuses = {
            number: status
            for number, status in self.statuses.items()
            if number in folders or number == served
        }
        for number, folder in reversed(folders.items()):
            # Files that have changed get another try: a slow copy may have ended, or a version
            # have been exported again under its number.
            fingerprint, status = _fingerprint(folder), self.statuses.get(number)
            if status is None or status.tried != fingerprint:
                self._load(number, folder, fingerprint, serving)
            if self.statuses[number].state == "AVAILABLE":
                return

    def _load(
        self, number: int, folder: Path, fingerprint: _Fingerprint, serving: LiveVersion | None
    ) -> None:
        again = serving is not None and number == serving.number
        if not again:
            self.statuses = self.statuses | {number: VersionStatus("LOADING")}
        try:
            loaded = LiveVersion(number, _load_and_try(folder), recorded_spaces(folder))
            if serving and not self._allow_signature_changes:
                self._check_compatible(serving, loaded)
        except InputError as error:
            status = VersionStatus("AVAILABLE" if again else "END", str(error), fingerprint)
            self.statuses = self.statuses | {number: status}
            return
        self.live = loaded
        ended = {serving.number: VersionStatus("END")} if serving else {}
        status = VersionStatus("AVAILABLE", tried=fingerprint)
        self.statuses = self.statuses | ended | {number: status}

    def _check_compatible(self, serving: LiveVersion, new: LiveVersion) -> None:
        if change := next(self._changes(serving, new), None):
            raise InputError(
                f"{change}, so clients of version {serving.number} would fail. To switch anyway, "
                "restart the server; with `allow_signature_changes` it always switches"
            )

    def _changes(self, serving: LiveVersion, new: LiveVersion) -> Iterator[str]:
        """A signature that no client has called may go, as when a deterministic agent follows."""
        has_more = serving.spaces and new.spaces and has_added_actions(serving.spaces, new.spaces)
        for name, earlier in serving.model.signatures.items():
            if name in new.model.signatures:
                growing = ["probabilities"] if has_more else []
                changes = new.model.signatures[name].changes_from(earlier, growing)
                yield from (f"its signature {name!r} {change}" for change in changes)
            elif name in self.called_signatures:
                yield f"its signature {name!r} is missing"
        if serving.spaces and new.spaces:
            yield from changed_meanings(serving.spaces, new.spaces)

    def _report_errors(self, since: dict[int, VersionStatus]) -> None:
        for number, status in self.statuses.items():
            if status.error and status != since.get(number):
                self._report(f"Skipping version {number}: {status.error}")


def _load_and_try(folder: Path) -> SavedModel:
    model = SavedModel(folder)
    if not model.signatures:
        raise InputError(f"the SavedModel in {folder} has no signatures")
    try:
        trials = list(read_warmup_requests(folder))
        warmed = {name for name, _ in trials}
        for name, signature in model.signatures.items():
            _check_servable(name, signature)
            if name not in warmed:
                trials.append((name, _plain_row(signature)))
        for name, inputs in trials:
            check_outputs(model.run(name, inputs), count_rows(inputs))
    except Exception as error:  # Whatever is wrong with a new version, the old one must go on.
        cause = " ".join(str(error).split())
        raise InputError(f"the SavedModel in {folder} failed its warm-up: {cause}") from error
    return model


def _check_servable(name: str, signature: Signature) -> None:
    if not signature.inputs:
        raise InputError(f"signature {name!r} has no inputs")
    for key, (shape, dtype) in signature.layouts.items():
        if shape[:1] != [None] or dtype.kind not in "fiubO":
            raise InputError(
                f"input {key!r} of {name!r} must be a batch of numbers, booleans or text"
            )


def _plain_row(signature: Signature) -> Arrays:
    # Booleans are true, because a mask that allows no action is not a fair trial.
    return {
        name: np.full(
            [size or 1 for size in shape], b"" if dtype.kind == "O" else dtype.kind == "b", dtype
        )
        for name, (shape, dtype) in signature.layouts.items()
    }


def _fingerprint(folder: Path) -> _Fingerprint:
    files = {path: path.lstat() for path in folder.rglob("*")}
    return {(path, stat.st_size, stat.st_ctime_ns) for path, stat in files.items()}


def _why_no_versions(base: Path) -> str:
    if not base.exists():
        return f"no model at {base}: it does not exist"
    if (base / GRAPH_FILE).is_file():
        return f"{base} is one SavedModel; give the folder that holds its numbered versions"
    return f"{base} holds no numbered versions, such as {base / '1'}"
