"""
PTUM's confidence widths and its information index, reconstructed from the authors' slides.

The last axis of every array indexes the same quantities: the reward, then V_θ′(s′) for each model θ′. ``ranges``
holds the width of the interval in which each lies.
"""

import numpy as np

_TOLERANCE = 1e-9


def compute_widths(
    counts: np.ndarray, stds: np.ndarray, ranges: np.ndarray, log_odds: float, model_error: float
) -> tuple[np.ndarray, np.ndarray]:
    """
    |mean − model's| ≤ σ̂ √(2L/N) + 7L × range / (3(N − 1)) + Δ, and |σ̂ − model's| ≤ range × √(2L′/(N − 1)) + Δ.

    :param counts: N ≥ 2
    :param log_odds: L; and L′ = L − ln 2
    """
    margin = model_error + _TOLERANCE
    mean_widths = stds * np.sqrt(2 * log_odds / counts) + 7 * log_odds * ranges / (3 * (counts - 1)) + margin
    std_widths = ranges * np.sqrt(2 * (log_odds - np.log(2)) / (counts - 1)) + margin
    return mean_widths, std_widths


def compute_min_samples(log_odds: float) -> int:
    """Below this sample count, every width in ``compute_widths`` exceeds its range."""
    return int(7 * log_odds / 3) + 2


def compute_tight_widths(
    counts: np.ndarray, model_stds: np.ndarray, ranges: np.ndarray, significance: float, model_error: float
) -> np.ndarray:
    """
    Tighter widths for the means (ours), from ``model_stds`` instead of σ̂: the minimum of Bernstein's width and
    Chebyshev's, each of which a correct model exceeds with probability at most ``significance``.
    """
    std_bounds, log_odds = model_stds + model_error, np.log(2 / significance)
    bernstein_widths = std_bounds * np.sqrt(2 * log_odds / counts) + 2 * log_odds * ranges / (3 * counts)
    chebyshev_widths = std_bounds / np.sqrt(counts * significance)
    return np.minimum(bernstein_widths, chebyshev_widths) + model_error + _TOLERANCE * (1 + ranges)


def compute_information(gaps: np.ndarray, stds: np.ndarray, bound: np.ndarray | float) -> np.ndarray:
    """min{(gap / σ)², gap / bound}: 0 if gap = 0, and the second term if σ = 0."""
    gaps = np.where(gaps > _TOLERANCE, gaps, 0)
    return np.minimum((gaps / np.maximum(stds, 1e-100)) ** 2, gaps / bound)
