"""A log's actions, with the masks and probabilities that came with them."""

import dataclasses

import numpy as np
from gymnasium import spaces

from tfrl.datasets.dataset import RowError, check_probabilities
from tfrl.datasets.names import normalize
from tfrl.datasets.table.mixed_actions import are_mixed, infer_mixed_space, used_labels
from tfrl.datasets.table.observations import keys_named, order_by_keys
from tfrl.datasets.table.role_columns import RoleColumns
from tfrl.datasets.table.roles import PROBABILITY_ROLES
from tfrl.datasets.table.spaces import LABELS, fit_actions, is_integral
from tfrl.errors import InputError, argument
from tfrl.spaces.labels import LabelledDiscrete, LabelledMultiDiscrete, labels_by_part
from tfrl.spaces.leaves import choices_of, flat_size, leaves, map_leaves
from tfrl.spaces.masks import choice_leaves, choice_places, mask_spans, require_sorted_keys

_GIVE_LABELS = 'list the labels in the order of their numbers, as in `action_labels="left,right"`'


class Actions:
    """`values` has a row for each of the table's. A final observation's row holds a filler."""

    def __init__(self, log: RoleColumns, stored: spaces.Space | None) -> None:
        """`stored` is the space that tfrl saved with the file."""
        self._log, self._known, options = log, log.options.action_space or stored, log.options
        self._is_saved = stored is not None
        if isinstance(self._known, spaces.Dict):
            order = order_by_keys(log, "actions", self._known)
            log.columns["actions"] = [log.columns["actions"][place] for place in order]
        columns, steps = log.columns["actions"], ~log.final
        stated_type = log.table.parts[0].action_type
        if (self._known is None or options.source == LABELS) and are_mixed(log):
            stored = infer_mixed_space(log)
            source = "the file" if options.action_range is None else "`action_range`"
            options = dataclasses.replace(
                options, action_space=stored, action_type=None, action_range=None, source=source
            )
            logged = self._numbered(stored)[steps]
        elif any(column.labels for column in columns):
            stored = self._labelled_space()
            logged = self._numbered(stored)[steps]
        elif is_integral(logged := log["actions"][steps]):
            if not steps.all() and np.abs(logged).max() < 2**53:
                logged = logged.astype(np.int64)  # Empty cells alone turn integers into floats.
            if "action_mask" in log and stored is None:
                stated_type = "discrete"
                if logged.shape[1] == 1:  # The mask also counts the actions that were never taken.
                    stored = spaces.Discrete(sum(each.width for each in log.columns["action_mask"]))
        self.space, actions, notes = fit_actions(logged, options, stored, stated_type)
        filled = np.maximum(np.cumsum(steps) - 1, 0)
        self.values = map_leaves(lambda part: part[filled], self.space, actions)
        log.notes += notes

    def mask(self, role: str) -> np.ndarray:
        """[rows, choices] bool. A final observation's row allows whatever it leaves empty."""
        if not choices_of(self.space):
            raise InputError(
                f"{self._log.name(role)} is a mask, but the actions are continuous; "
                f"leave it out by {argument('columns', f'{role}=')}"
            )
        return self._by_choice(role) != 0

    def probabilities(self) -> np.ndarray | None:
        """From the first role that has them. Any other such role is taken out of the log."""
        log, found = self._log, None
        present = [role for role in PROBABILITY_ROLES if role in log]
        if len(named := [role for role in present if role in log.named]) > 1:
            raise InputError(f"`columns` gives both {' and '.join(named)}; one is enough")
        for role in present:
            try:
                if found is None and role in (named or present):
                    found = self._probabilities(role)
                    continue
            except InputError as error:
                if named:
                    raise
                log.notes.append(f"a column was not read as {role}: {error}")
            del log.columns[role]
        return found

    def _probabilities(self, role: str) -> np.ndarray:
        """[rows]: the probability of each row's action, from its own or from all the choices'."""
        name, final = self._log.name(role), self._log.final
        chances = self._log[role].reshape(len(final), -1).astype(np.float64)
        if role == "action_log_probability":
            chances = np.exp(np.minimum(chances, 700))
        elif chances.shape[1] > 1:
            if choice_leaves(self.space).keys() != leaves(self.space).keys():
                raise RowError(name, 0, "a continuous action has one density, not several")
            chances, counts = self._by_choice(role).astype(np.float64), choices_of(self.space)
            totals = np.add.reduceat(chances, np.cumsum(counts) - counts, axis=1)
            if (wrong := (np.abs(totals - 1) > 0.05).any(axis=1) & ~final).any():
                problem = "the probabilities of all the choices do not add up to 1"
                raise RowError(name, wrong.argmax(), problem)
            chances = np.take_along_axis(chances, choice_places(self.space, self.values), axis=1)
        chances = np.where(final, 1, chances.prod(axis=1))
        check_probabilities(name, chances, self.space)
        return chances

    def _labelled_space(self) -> spaces.Space:
        log, columns = self._log, self._log.columns["actions"]
        if log.options.action_type == "continuous" or log.options.action_range is not None:
            raise InputError("the actions are text; leave out `action_type` and `action_range`")
        if self._known is not None:
            return self._known
        if not all(column.labels for column in columns):
            names = log.name("actions")
            raise InputError(f"the actions, {names}, mix text and numbers; leave out `action_type`")
        labels = [used_labels(log, column) for column in columns]
        return LabelledMultiDiscrete(labels) if labels[1:] else LabelledDiscrete(labels[0])

    def _numbered(self, space: spaces.Space) -> np.ndarray:
        """The columns side by side, with any text as the numbers that `space` gives its labels."""
        log, labels, blocks = self._log, [], []
        for leaf in leaves(space).values():
            labels += labels_by_part(leaf) or [[]] * flat_size(leaf)
        for column in log.columns["actions"]:
            values, own = column.values, labels[0] if labels else []
            if column.labels and not own:
                raise InputError(
                    f"the actions are text, such as {column.labels[0]!r}, but {log.options.source} "
                    f"gives {space}; {_GIVE_LABELS}"
                )
            if column.labels:
                values = column.numbered_by(own, log.options.source, ~log.final)
            blocks.append(values.reshape(len(values), -1))
            labels = labels[column.width :]
        return np.hstack(blocks)

    def _by_choice(self, role: str) -> np.ndarray:
        """A role's values with a column for each choice, in the order of the choices' numbers."""
        array, name, width = self._log[role], self._log.name(role), sum(choices_of(self.space))
        parts = [
            part for leaf in choice_leaves(self.space).values() for part in labels_by_part(leaf)
        ]
        labels = [normalize(label) for part in parts for label in part]
        # A column such as can_go_left belongs to the longest label that ends its name.
        endings = [
            max(filter(normalize(column.name).endswith, labels), key=len, default="")
            for column in self._log.columns[role]
        ]
        if (
            labels
            and sorted(endings) == sorted(set(labels))
            and array.shape[1] == len(labels) == width
        ):
            return array[:, [endings.index(label) for label in labels]]
        if labels and self._known is None:  # The labels were numbered by the alphabet alone.
            raise InputError(f"nothing says which action each of {name} is for; {_GIVE_LABELS}")
        if (by_key := self._by_key(role)) is not None:
            return by_key
        if not self._is_saved:
            require_sorted_keys(self.space, name)
        if array.shape[1] != width:
            raise RowError(
                name, 0, f"{array.shape[1]} values, but {self.space} has {width} choices"
            )
        return array

    def _by_key(self, role: str) -> np.ndarray | None:
        """If each column is named after a key of the action. A key that has none gets ones."""
        columns = self._log.columns[role]
        spans = {".".join(map(str, path)): span for path, span in mask_spans(self.space).items()}
        keys = keys_named(columns, list(spans))
        if self._is_saved or not isinstance(self.space, spaces.Dict) or not all(keys):
            return None
        array = np.ones((len(self._log.final), sum(choices_of(self.space))))
        for key in dict.fromkeys(keys):
            own = [column for column, named in zip(columns, keys, strict=True) if named == key]
            values = np.column_stack([each.values.reshape(len(array), -1) for each in own])
            if values.shape[1] != (width := array[:, spans[key]].shape[1]):
                problem = f"{values.shape[1]} values, but {key!r} has {width} choices"
                raise RowError(own[0].name, 0, problem)
            array[:, spans[key]] = values
        return array
