"""Converting the values of ``info["member"]`` to member indices."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

_MAX_SPARSE_LABELS = 8
_MIN_TRAJECTORIES_PER_MEMBER = 2
_MAX_BINS = 5


def make_hashable(label: Any) -> Hashable:
    """Convert arrays, lists and dicts of parameters to tuples, and NumPy scalars to Python's."""
    label = label.tolist() if isinstance(label, np.ndarray | np.generic) else label
    if isinstance(label, Mapping):
        label = list(label.values())
    return tuple(map(make_hashable, label)) if isinstance(label, list | tuple) else label


def is_randomized(labels: list[Hashable], label_indices: np.ndarray) -> bool:
    """
    Whether labels recur too rarely to form groups, as under domain randomisation.

    :param label_indices: (T, n) each step's index in ``labels``
    """
    step_counts = np.bincount(label_indices.ravel())
    is_sparse = np.median(step_counts[label_indices]) < _MIN_TRAJECTORIES_PER_MEMBER * len(label_indices)
    is_continuous = len(labels) > 1 and any(isinstance(label, float | tuple) for label in labels)
    return bool(is_sparse and (is_continuous or len(labels) > _MAX_SPARSE_LABELS))


def bin_labels(labels: list[Hashable], label_indices: np.ndarray, group_size: int) -> tuple[list[str], np.ndarray]:
    """
    Sort the labels, and cut them into up to five bins with equal numbers of steps and at least one group each.

    :return: each bin's range as text, and each step's bin index, shape (T, n)
    """
    bin_count = np.clip(label_indices.shape[1] // group_size, 1, _MAX_BINS)
    order = sorted(range(len(labels)), key=lambda index: _get_sort_key(labels[index]))
    step_counts = np.bincount(label_indices.ravel(), minlength=len(labels))[order]
    sorted_bins = np.unique(
        (step_counts.cumsum() - step_counts) * bin_count // label_indices.size, return_inverse=True
    )[1]
    bins = np.empty(len(labels), dtype=np.int64)
    bins[order] = sorted_bins
    ranges = [np.compress(sorted_bins == index, order)[[0, -1]] for index in range(sorted_bins[-1] + 1)]
    names = [f"{_format_label(labels[first])} to {_format_label(labels[last])}" for first, last in ranges]
    return [name if names.count(name) == 1 else f"{name} ({i})" for i, name in enumerate(names)], bins[label_indices]


def _get_sort_key(label: Hashable) -> tuple[int, Any]:
    if isinstance(label, tuple):
        return 1, tuple(map(_get_sort_key, label))
    return (0, label) if isinstance(label, int | float) else (2, str(label))


def _format_label(label: Hashable) -> str:
    if isinstance(label, tuple) and label:
        return _format_label(label[0])
    return f"{label:.3g}" if isinstance(label, float) else str(label)
