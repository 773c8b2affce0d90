"""Plots of means with 95% confidence intervals."""

from benchmarks.harness import ROOT
from sb3_maxent.plotting.curves import compute_confidence_interval
from sb3_maxent.plotting.figures import make_panels, save_figure

IMAGE_DIRECTORY = ROOT / "docs" / "images"
_COLORS = {"HMepol": "C0", "Mepol": "C1", "AlphaMepol": "C2", "TRPO": "0.2", "RecurrentTRPO": "0.6"}


def plot_mean_curves(name, x, panels, x_label, y_label, y_limits=None):
    """:param panels: for each title, each method's values of shape (runs, len(x))"""
    figure, all_axes = make_panels(len(panels), (3.8, 3.0))
    for axes, (title, methods) in zip(all_axes, panels.items(), strict=True):
        for method, values in methods.items():
            mean, half_width = compute_confidence_interval(values)
            label = f"{method} from scratch" if method.endswith("TRPO") else method
            axes.plot(x, mean, color=_COLORS[method], label=label, marker=".")
            axes.fill_between(x, mean - half_width, mean + half_width, color=_COLORS[method], alpha=0.15, linewidth=0)
        axes.set(title=title, xlabel=x_label, ylabel=y_label, ylim=y_limits)
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    save_figure(figure, IMAGE_DIRECTORY / f"{name}.png")


def plot_entropy_bars(name, panels):
    """:param panels: for each title, each method's entropies"""
    figure, all_axes = make_panels(len(panels), (2.6, 2.6))
    for axes, (title, methods) in zip(all_axes, panels.items(), strict=True):
        means, half_widths = zip(*map(compute_confidence_interval, methods.values()), strict=True)
        axes.bar(list(methods), means, yerr=half_widths, color=[_COLORS[method] for method in methods], capsize=3)
        axes.set(title=title, ylabel="entropy, nats")
        axes.tick_params(axis="x", labelsize=8)
    save_figure(figure, IMAGE_DIRECTORY / f"{name}.png")
