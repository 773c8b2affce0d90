"""Learning curves with confidence intervals."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from sb3_maxent.plotting.figures import make_panels, save_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray


def compute_confidence_interval(values: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean over the first axis, and the half-width of its 95% t interval: NaN for a single value."""
    samples = np.asarray(values, dtype=np.float64)
    if (count := len(samples)) < 2:
        return samples[0], samples[0] * np.nan
    return samples.mean(axis=0), stdtrit(count - 1, 0.975) * samples.std(axis=0, ddof=1) / np.sqrt(count)


def format_mean_with_interval(values: ArrayLike, digits: int = 2) -> str:
    mean, half_width = compute_confidence_interval(values)
    return f"{mean:.{digits}f}" + ("" if np.isnan(half_width) else f" ± {half_width:.{digits}f}")


def align_curves(curves: Sequence[Curve]) -> Curve:
    """Interpolate ``curves`` as rows of ``y``, over their common x range. For a repeated x, the last y is used."""
    x = np.unique(np.concatenate([curve.x for curve in curves]))
    min_x, max_x = max(curve.x[0] for curve in curves), min(curve.x[-1] for curve in curves)
    if min_x > max_x:
        raise ValueError(f"A run ends at step {max_x:g}, before another starts at {min_x:g}: omit one of them.")
    x = x[(min_x <= x) & (x <= max_x)]
    return Curve(x, np.array([np.interp(x, *curve) for curve in curves]))


def plot_curves(
    panels: Mapping[tuple[str, str], Mapping[str, Sequence[Curve]]], path: str | Path | None, x_label: str = "steps"
) -> "Figure":
    """
    Plot each method's mean over its runs, with its 95% confidence interval.

    :param panels: for each title and y label, each method's curves
    """
    figure, all_axes = make_panels(len(panels), (3.8, 3.2))
    lines: dict[str, Any] = dict.fromkeys(method for methods in panels.values() for method in methods)
    for axes, ((title, y_label), methods) in zip(all_axes, panels.items(), strict=True):
        for method, curves in methods.items():
            x, values = align_curves(curves)
            (mean, half_width), color = compute_confidence_interval(values), f"C{list(lines).index(method)}"
            [lines[method]] = axes.plot(x, mean, color=color, marker="." if len(x) < 30 else "")
            axes.fill_between(x, mean - half_width, mean + half_width, color=color, alpha=0.15, linewidth=0)
        axes.set_title(title, parse_math=False)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.locator_params(axis="x", nbins=5)
    n_columns = min(4, 2 * len(panels))
    legend = figure.legend(lines.values(), list(lines), loc="outside lower center", ncols=n_columns, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return save_figure(figure, path)
