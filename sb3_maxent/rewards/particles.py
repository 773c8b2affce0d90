"""Converting a batch's features to the input of the entropy estimators."""

from typing import NamedTuple

import numpy as np

from sb3_maxent.spaces.codes import MAX_LEVELS

# Above this magnitude, float32 values can be integers because of limited precision.
_MAX_INTEGER_MAGNITUDE = 2**20
# The standard deviation assigned to a constant real-valued feature, and the lower bound for any other.
_MIN_STD = 1e-12


class Particles(NamedTuple):
    """
    :param points: (N, d) continuous features, divided by their units
    :param categories: (N,) one label for each combination of discrete features
    :param log_unit_volume: the offset that converts an entropy of ``points`` to the features' own units
    :param constant_features: indices of the real-valued features that have one value
    """

    points: np.ndarray
    categories: np.ndarray
    log_unit_volume: float
    constant_features: tuple[int, ...]


def prepare_particles(
    features: np.ndarray, is_categorical: np.ndarray, is_integer: np.ndarray, max_std_ratio: float = 1.0
) -> Particles:
    """
    Integer-valued features with few levels are categorical. Those with many get uniform noise of width 1, which
    preserves their entropy and order. A constant feature has the minimum entropy of its type: 0 if it is discrete, and
    log ``_MIN_STD`` if it is real-valued. So a varying feature never scores below a constant one.

    :param features: (N, d)
    :param is_categorical: (d,) features that are labels, regardless of their values
    :param is_integer: (d,) features whose dtype holds only integers
    :param max_std_ratio: features are rescaled until no two standard deviations differ by more than this factor
    """
    columns = np.array(features.T, dtype=np.float64, order="C")
    value_range = np.ptp(columns, axis=1)
    is_integral = (columns == np.rint(columns)).all(axis=1) & (np.abs(columns).max(axis=1) < _MAX_INTEGER_MAGNITUDE)
    is_discrete = is_categorical | (is_integral & (value_range < MAX_LEVELS)) | (value_range == 0)
    needs_dither = is_integral & ~is_discrete
    columns[needs_dither] += np.random.default_rng(0).random((needs_dither.sum(), len(features)))

    categories = np.zeros(len(features), dtype=np.int64)
    for column in columns[is_discrete & (value_range > 0)]:
        levels, level_indices = np.unique(column, return_inverse=True)
        categories = np.unique(categories * len(levels) + level_indices, return_inverse=True)[1]

    continuous = columns[~is_discrete] if is_discrete.any() else columns
    stds = continuous.std(axis=1)
    units = np.minimum(max_std_ratio * stds, stds.max(initial=0))
    constant_features = tuple(np.flatnonzero((value_range == 0) & ~is_categorical & ~is_integer).tolist())
    log_unit_volume = np.log(np.maximum(units, _MIN_STD)).sum() + len(constant_features) * np.log(_MIN_STD)
    continuous /= units[:, None]
    return Particles(np.ascontiguousarray(continuous.T), categories, float(log_unit_volume), constant_features)
