"""The T, O and R arrays of a .POMDP file, stored as assignments whose wildcards are not expanded."""

from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sb3_maxent.finite.model import expand_rows

WILDCARD = -1
# Sentinel probabilities for whole rows: the row of the identity matrix, and the start distribution.
IDENTITY, RESET = -1.0, -2.0


class _PatternGroup(NamedTuple):
    """Assignments with wildcards on the same axes: their sorted ``keys``, and the last assignment to each key."""

    strides: np.ndarray
    keys: np.ndarray
    assignment_ids: np.ndarray

    def compute_keys(self, coordinates: Sequence[np.ndarray]) -> np.ndarray:
        terms = (stride * indices for stride, indices in zip(self.strides, coordinates, strict=False) if stride)
        return sum(terms, np.zeros(len(coordinates[0]), np.int64))


class AssignmentTable:
    """Assignments to an array of zeros, with IDs in file order. The highest matching ID determines each element."""

    def __init__(self, axis_count: int):
        self._axis_count = axis_count
        self._indices, self._values, self._line_numbers = array("i"), array("d"), array("i")
        self.assign_value([], 0.0, 0)

    def assign_value(self, indices: Sequence[int], value: float, line_number: int) -> None:
        """Omitted trailing ``indices`` are wildcards."""
        self._indices.extend([*indices, *[WILDCARD] * (self._axis_count - len(indices))])
        self._values.append(value)
        self._line_numbers.append(line_number)

    def find_line_number(self, action: int, state: int) -> int:
        """Return the line of the last assignment to this row, or 0 if there is none."""
        indices = np.reshape(self._indices, (-1, self._axis_count))[:, :2]
        return self._line_numbers[np.flatnonzero(((indices == (action, state)) | (indices == WILDCARD)).all(1))[-1]]

    def look_up_values(self, shape: Sequence[int], coordinates: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(self._values)[_find_last_assignments(self._group_by_pattern(shape), coordinates)]

    def expand_nonzero_entries(
        self, shape: Sequence[int], start: np.ndarray, check_row_sizes: Callable[[np.ndarray], None]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """
        Return the rows (state × action_count + action), columns and values of T or O, by row and then in file order.

        Only the last whole-row assignment of each row and its later non-zero assignments are expanded.

        :param start: the distribution that ``RESET`` denotes
        :param check_row_sizes: called with the entry count of each row, before the entries are allocated
        """
        action_count, state_count, column_count = shape
        groups, values = self._group_by_pattern(shape), np.asarray(self._values)
        states, actions = np.divmod(np.arange(state_count * action_count), action_count)
        fill_ids = _find_last_assignments([group for group in groups if not group.strides[2]], (actions, states))
        # Each row takes one slice of `columns` for its whole-row assignment, and one for each group of single entries.
        support = np.flatnonzero(start)
        columns, column_ids = [np.arange(column_count), support], [np.zeros(column_count + len(support), np.int64)]
        fill_cases = [values[fill_ids] == IDENTITY, values[fill_ids] == RESET, values[fill_ids] > 0]
        begins = [np.select(fill_cases, [states, column_count, 0])]
        ends = [begins[0] + np.select(fill_cases, [1, len(support), column_count])]
        for group in (group for group in groups if group.strides[2]):
            is_nonzero = values[group.assignment_ids] != 0
            keys, assignment_ids = group.keys[is_nonzero], group.assignment_ids[is_nonzero]
            sort_keys = keys // column_count * len(values) + assignment_ids
            order, offset = np.argsort(sort_keys), sum(map(len, columns))
            row_keys = group.compute_keys((actions, states)) // column_count * len(values)
            begins.append(offset + np.searchsorted(sort_keys[order], row_keys + fill_ids))
            ends.append(offset + np.searchsorted(sort_keys[order], row_keys + len(values)))
            columns.append(keys[order] % column_count)
            column_ids.append(assignment_ids[order])
        check_row_sizes(np.subtract(ends, begins).sum(axis=0))
        slice_bounds = np.transpose([begins, ends]).ravel()
        rows, positions = expand_rows(slice_bounds, np.arange(0, len(slice_bounds), 2))
        rows //= len(begins)
        entry_columns = np.concatenate(columns)[positions]
        entry_ids = np.maximum(np.concatenate(column_ids)[positions], fill_ids[rows])
        last_ids = _find_last_assignments(groups, (actions[rows], states[rows], entry_columns))
        order = np.flatnonzero(entry_ids == last_ids)
        order = order[np.lexsort((entry_ids[order], rows[order]))]
        rows, entry_columns, entry_values = rows[order], entry_columns[order], values[entry_ids[order]]
        entry_values[entry_values == IDENTITY] = 1
        entry_values[entry_values == RESET] = start[entry_columns[entry_values == RESET]]
        return rows, entry_columns, entry_values

    def _group_by_pattern(self, shape: Sequence[int]) -> list[_PatternGroup]:
        """A key is the flat index in ``shape``, with 0 for each wildcard. The parser's limits keep it below 2⁶³."""
        indices, groups = np.reshape(self._indices, (-1, self._axis_count)), []
        patterns = np.packbits(indices != WILDCARD, axis=1).ravel()
        for pattern in np.unique(patterns):
            assignment_ids = np.flatnonzero(patterns == pattern)[::-1]
            strides = np.cumprod([1, *shape[:0:-1]])[::-1] * (indices[assignment_ids[0]] != WILDCARD)
            keys, positions = np.unique(indices[assignment_ids] @ strides, return_index=True)
            groups.append(_PatternGroup(strides, keys, assignment_ids[positions]))
        return groups


def _find_last_assignments(groups: list[_PatternGroup], coordinates: Sequence[np.ndarray]) -> np.ndarray:
    last_ids = np.zeros(len(coordinates[0]), np.int64)
    for group in groups:
        keys = group.compute_keys(coordinates)
        positions = np.searchsorted(group.keys[:-1], keys)
        np.maximum(last_ids, group.assignment_ids[positions], out=last_ids, where=group.keys[positions] == keys)
    return last_ids
