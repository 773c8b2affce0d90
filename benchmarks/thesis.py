"""Repeat the experiments of Maldini's thesis, and write them into docs/thesis.md."""

from itertools import product

import numpy as np

from benchmarks.charts import IMAGE_DIRECTORY, plot_entropy_bars, plot_mean_curves
from benchmarks.harness import RUN_DIRECTORY, format_table, run_in_workers, run_parts
from benchmarks.tasks import compute_success_auc, finetune_agent, pretrain_explorer
from sb3_maxent import load_explorer, plot_trajectories, plot_visitation
from sb3_maxent.plotting.curves import format_mean_with_interval

SEEDS, PRETRAINING_STEPS, FINETUNING_STEPS = range(8), 2_000_000, 100_000
EXPLORER_KWARGS = {"n_trajectories": 100, "group_size": 2, "balance_fraction": 0.5}
ALPHAS = {"GridSlope": 0.2, "MultiGrid": 0.1}
# Index of the member that the thesis reports as the worst.
WORST_MEMBER_INDEX = {"GridSlope": 1, "MultiGrid": 0}
WIND_STRENGTHS, DIRECTIONS = (0.1, 0.2, 0.4), ("clockwise", "counterclockwise")
CLASS_ALGORITHMS, CORRIDOR_ALGORITHMS = ("Mepol", "AlphaMepol", "HMepol"), ("Mepol", "HMepol")


def get_explorer_path(name, env_name, wind, seed):
    return RUN_DIRECTORY / f"thesis_{name}_{env_name}_{wind}_{seed}.zip"


def train_explorer(name, env_name, wind, seed):
    kwargs = (
        {**EXPLORER_KWARGS, "alpha": ALPHAS[env_name], "tail": "members"} if name == "AlphaMepol" else EXPLORER_KWARGS
    )
    path = get_explorer_path(name, env_name, wind, seed)
    return pretrain_explorer(name, env_name, PRETRAINING_STEPS, seed, path, wind and {"wind": wind}, **kwargs)


def measure_classes():
    runs = iter(
        run_in_workers(
            train_explorer,
            [(name, env_name, None, seed) for env_name in ALPHAS for name in CLASS_ALGORITHMS for seed in SEEDS],
        )
    )
    for env_name, name in product(ALPHAS, CLASS_ALGORITHMS):
        explorer = load_explorer(get_explorer_path(name, env_name, None, 0))
        plot_visitation(explorer, f"MaxEnt/{env_name}-v0", IMAGE_DIRECTORY / f"{env_name}_{name}.png", seed=0)
    return {env_name: {name: [next(runs) for _ in SEEDS] for name in CLASS_ALGORITHMS} for env_name in ALPHAS}


def report_classes(result):
    rows, panels = [], {}
    for env_name, methods in result.items():
        for name, runs in methods.items():
            member_entropies = np.array([run["members"] for run in runs])
            mean_entropies, worst_entropies = [run["mean"] for run in runs], member_entropies.min(axis=1)
            rows.append(
                [
                    env_name,
                    name,
                    *map(
                        format_mean_with_interval,
                        (mean_entropies, worst_entropies, member_entropies[:, WORST_MEMBER_INDEX[env_name]]),
                    ),
                ]
            )
            panels.setdefault(f"{env_name}, mean", {})[name] = mean_entropies
            panels.setdefault(f"{env_name}, worst member", {})[name] = worst_entropies
    plot_entropy_bars("classes", panels)
    return format_table(["class", "algorithm", "mean", "worst member", "north, or member 0"], rows)


def measure_wind():
    jobs = [(name, "Corridor", wind, seed) for name in CORRIDOR_ALGORITHMS for wind in WIND_STRENGTHS for seed in SEEDS]
    runs = iter(run_in_workers(train_explorer, jobs))
    for name in CORRIDOR_ALGORITHMS:
        explorer = load_explorer(get_explorer_path(name, "Corridor", WIND_STRENGTHS[-1], 0))
        plot_trajectories(explorer, "MaxEnt/Corridor-v0", IMAGE_DIRECTORY / f"Corridor_{name}.png", 10, 40, seed=0)
    return {name: [[next(runs)["members"] for _ in SEEDS] for _ in WIND_STRENGTHS] for name in CORRIDOR_ALGORITHMS}


def report_wind(result):
    entropies = {name: np.transpose(values, (2, 1, 0)) for name, values in result.items()}
    panels = {
        title: {name: entropies[name][member] for name in CORRIDOR_ALGORITHMS}
        for member, title in enumerate(DIRECTIONS)
    }
    plot_mean_curves("wind", WIND_STRENGTHS, panels, "wind", "entropy, nats")
    rows = [
        [
            wind,
            *(
                format_mean_with_interval(entropies[name][member, :, wind_index])
                for name in CORRIDOR_ALGORITHMS
                for member in (0, 1)
            ),
        ]
        for wind_index, wind in enumerate(WIND_STRENGTHS)
    ]
    return format_table(
        ["wind", *(f"{name}, {direction}" for name in CORRIDOR_ALGORITHMS for direction in DIRECTIONS)], rows
    )


def measure_corridor_goals():
    pretraining_jobs = [(name, "Corridor", WIND_STRENGTHS[-1], seed) for name in CORRIDOR_ALGORITHMS for seed in SEEDS]
    run_in_workers(train_explorer, [job for job in pretraining_jobs if not get_explorer_path(*job).exists()])
    jobs = [
        (
            get_explorer_path(name, "Corridor", WIND_STRENGTHS[-1], seed),
            "Corridor",
            {"member": member, "goal_seed": seed % 5},
            FINETUNING_STEPS,
            seed,
        )
        for member in (0, 1)
        for name in CORRIDOR_ALGORITHMS
        for seed in SEEDS
    ]
    curves = iter(run_in_workers(finetune_agent, jobs))
    return {
        direction: {name: [next(curves) for _ in SEEDS] for name in CORRIDOR_ALGORITHMS} for direction in DIRECTIONS
    }


def report_corridor_goals(result):
    x = np.linspace(0, FINETUNING_STEPS / 1000, 11)
    panels = {
        direction: {name: [curve["length"] for curve in curves] for name, curves in methods.items()}
        for direction, methods in result.items()
    }
    plot_mean_curves("corridor_goals", x, panels, "thousand steps", "steps to the goal", (0, None))
    rows = [
        [
            direction,
            name,
            format_mean_with_interval(compute_success_auc(curves)),
            format_mean_with_interval([curve["success"][-1] for curve in curves]),
            *(format_mean_with_interval([curve["length"][index] for curve in curves], 0) for index in (0, -1)),
        ]
        for direction, methods in result.items()
        for name, curves in methods.items()
    ]
    return format_table(
        ["wind", "start", "area under success", "final success", "steps at first", "steps at last"], rows
    )


if __name__ == "__main__":
    parts = {
        "classes": (measure_classes, report_classes),
        "wind": (measure_wind, report_wind),
        "corridor_goals": (measure_corridor_goals, report_corridor_goals),
    }
    run_parts("thesis", parts, __doc__)
