"""A log's actions, with the masks and probabilities that came with them."""

import dataclasses

import numpy as np
from gymnasium import spaces

from tfrl.datasets.dataset import RowError, check_probabilities
from tfrl.datasets.names import normalize
from tfrl.datasets.table import choices
from tfrl.datasets.table.mixed_actions import are_mixed, infer_mixed_space
from tfrl.datasets.table.observations import keys_named, order_by_keys
from tfrl.datasets.table.role_columns import RoleColumns
from tfrl.datasets.table.roles import PROBABILITY_ROLES
from tfrl.datasets.table.spaces import (
    LABELS,
    MAX_DISCRETE_ACTIONS,
    action_bounds,
    fit_actions,
    is_integral,
)
from tfrl.errors import InputError, argument
from tfrl.spaces.labels import (
    LabelledDiscrete,
    LabelledMultiDiscrete,
    extended,
    labels_by_part,
    with_labels,
)
from tfrl.spaces.leaves import choices_of, flat_size, input_name, leaves, map_leaves, with_leaf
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
        stated_type = choices.stated_type(log)
        if self._known is None:
            choices.label_sparse_choices(log, options.action_type or stated_type)
        elif options.may_grow:
            self._known = _with_news(log, self._known)
            options = dataclasses.replace(options, action_space=self._known)
        if log.table.parts[0].has_unit_actions and options.has_new_rules:
            _scale_to_bounds(log)
        columns, steps = log.columns["actions"], ~log.final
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
        labels = [column.used_labels(~log.final) for column in columns]
        if (most := max(map(len, labels))) > MAX_DISCRETE_ACTIONS:
            raise InputError(f"{most:,} actions are more than {MAX_DISCRETE_ACTIONS:,} choices")
        if labels[1:]:
            return LabelledMultiDiscrete(labels, [column.numeric for column in columns])
        return LabelledDiscrete(labels[0], columns[0].numeric)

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


def _with_news(log: RoleColumns, space: spaces.Space) -> spaces.Space:
    """An agent's space, with this log's further labels, or its higher ids."""
    paths = {input_name(path, "action"): path for path in leaves(space)}
    for column in log.columns["actions"]:
        if not (field := log.options.known_fields.get(normalize(column.name))):
            continue
        leaf = leaves(space)[paths[field.leaf]]
        if parts := list(labels_by_part(leaf)):
            parts[field.place] = extended(field.labels, column.used_labels(~log.final))
            leaf = with_labels(leaf, parts)
        elif isinstance(leaf, spaces.Discrete) and not column.labels:
            count = np.nanmax(column.values) + 1 - leaf.start
            # Far higher numbers are in other units, or of another task.
            if leaf.n < count <= 2 * leaf.n:
                leaf = spaces.Discrete(int(count), start=leaf.start)
        space = with_leaf(space, paths[field.leaf], leaf)
    return space


def _scale_to_bounds(log: RoleColumns) -> None:
    """Actions that were logged from -1 to 1, in the units that the environment got them in."""
    (column,), space = log.columns["actions"], log.options.action_space
    values = column.values.reshape(len(column.values), -1)
    if isinstance(space, spaces.Box) and flat_size(space) == column.width:
        low, high = space.low.ravel(), space.high.ravel()
    elif log.options.action_range is not None:
        low, high = action_bounds(values, log.options.action_range)
    elif space is None:
        raise InputError(
            "RLlib logs continuous actions from -1 to 1, whatever their bounds; give those by "
            "`env` or `action_range`"
        )
    else:
        return
    scaled = low + (np.clip(values, -1, 1) + 1) * (high - low) / 2
    log.columns["actions"] = [dataclasses.replace(column, values=scaled)]
    log.notes.append("RLlib's actions were scaled from -1 and 1 to their bounds")
    # They are densities of the unclipped actions.
    for role in PROBABILITY_ROLES:
        log.columns.pop(role, None)
