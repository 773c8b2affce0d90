"""Conditional value at risk of a weighted sample."""

import numpy as np


def tail_weights(values: np.ndarray, weights: np.ndarray, alpha: float) -> np.ndarray:
    """
    Each value's weight in the lowest ``alpha`` of the distribution, shape (n,), summing to one.

    :param values: (n,) outcomes
    :param weights: (n,) their probabilities, up to a factor
    :param alpha: the tail's mass, in (0, 1]
    """
    order = np.argsort(values, kind="stable")
    mass_in_tail = np.minimum(np.cumsum(weights[order]) / weights.sum(), alpha)
    fractions = np.empty(len(values))
    fractions[order] = np.diff(mass_in_tail, prepend=0.0) / alpha
    return fractions


def cvar(values: np.ndarray, weights: np.ndarray, alpha: float) -> float:
    """CVaR_α: the mean of the lowest ``alpha`` of the distribution. Arguments as in ``tail_weights``."""
    return float(tail_weights(values, weights, alpha) @ values)
