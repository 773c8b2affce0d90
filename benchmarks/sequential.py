"""Tirinzoni, Poiani & Restelli's comparisons, and PTUM's guarantee and speed. Writes docs/sequential_results.md."""

import time
from itertools import islice

import numpy as np

from benchmarks.charts import IMAGE_DIRECTORY
from benchmarks.harness import (
    format_median_range,
    format_table,
    format_verdict,
    get_peak_megabytes,
    run_in_new_process,
    run_in_workers,
    run_parts,
    time_call,
)
from sb3_maxent import PTUM, SequentialTransfer
from sb3_maxent.plotting.curves import Curve, plot_curves
from sb3_maxent.sequential import families
from sb3_maxent.sequential.baselines import MaxQInit, RMax
from sb3_maxent.sequential.spectral import estimate_hmm, match_columns, project_onto_simplex

FAMILIES = {
    "two rooms": families.two_rooms,
    "FrozenLake maps": families.frozen_lakes,
    "multi-goal": families.multi_goal,
}
EPSILON, DELTA = 0.1, 0.01


def run_trials(family, queries, seeds):
    tasks = FAMILIES[family]()
    ptum, outcomes = PTUM(tasks, EPSILON, DELTA, queries=queries), []
    for seed in seeds:
        task = tasks[seed % len(tasks)]
        result = ptum.solve(task.sampler(seed))
        outcomes.append([result.n_queries, task.suboptimality(result.policy) <= EPSILON, result.certified])
    return outcomes


def measure_guarantee():
    trial_counts = {"two rooms": 1000, "FrozenLake maps": 1000, "multi-goal": 70}
    jobs = [
        (family, *job)
        for family, size in trial_counts.items()
        for job in (("informative", range(size)), ("round_robin", range(min(size, 48))))
    ]
    outcomes = iter(run_in_workers(run_trials, jobs))
    summaries = {}
    for family in trial_counts:
        informative, round_robin = np.array(next(outcomes)), np.array(next(outcomes))
        summaries[family] = [
            len(informative),
            *informative[:, 1:].sum(axis=0).tolist(),
            informative[: len(round_robin), 0].tolist(),
            round_robin[:, 0].tolist(),
        ]
    return summaries


def report_guarantee(result):
    rows = []
    for family, (count, optimal, certified, informative, round_robin) in result.items():
        ratio = np.mean(round_robin) / np.mean(informative)
        optimal_cell = f"{optimal} of {count}, {format_verdict(optimal >= (1 - DELTA) * count)}"
        rows.append(
            [
                family,
                optimal_cell,
                certified,
                format_median_range(informative, 0),
                format_median_range(round_robin, 0),
                f"{ratio:.0f}×, {format_verdict(ratio >= 20)}",
            ]
        )
    return format_table(["", "ε-optimal (≥ 99%)", "certified", "queries", "round robin", "ratio of means (≥ 20)"], rows)


BUDGETS = np.geomspace(100, 100_000, 13).round().astype(int)


def compute_learning_curves(family, seed):
    """Each method's start value divided by the optimal one, after each sample count in ``BUDGETS``."""
    tasks = FAMILIES[family]()
    task = tasks[seed % len(tasks)]

    def compute_value_ratio(policy):
        return task.evaluate(policy) @ task.start / (task.solve().values @ task.start)

    result = PTUM(tasks, EPSILON, DELTA).solve(task.sampler(seed))
    curves = {"PTUM": [compute_value_ratio(result.policy) * (budget >= result.n_queries) for budget in BUDGETS]}
    for name, learner in {
        "MaxQInit": MaxQInit(task.as_env(100), tasks, seed=seed),
        "RMax": RMax(task.as_env(100), seed=seed),
    }.items():
        curves[name] = [compute_value_ratio(learner.learn(steps).policy) for steps in np.diff(BUDGETS, prepend=0)]
    return curves


def measure_jumpstart():
    return {
        family: run_in_workers(compute_learning_curves, [(family, seed) for seed in range(size)])
        for family, size in (("two rooms", 12), ("multi-goal", 7))
    }


def report_jumpstart(result):
    panels, rows = {}, []
    for family, runs in result.items():
        curves = {name: np.array([run[name] for run in runs]) for name in runs[0]}
        panels[family, "share of the optimal value"] = {
            name: [Curve(np.log10(BUDGETS), run) for run in values] for name, values in curves.items()
        }
        sufficient_budgets = (BUDGETS[values.mean(axis=0) >= 0.99] for values in curves.values())
        rows.append(
            [family, *(budgets[0] if len(budgets) else f"over {BUDGETS[-1]}" for budgets in sufficient_budgets)]
        )
    plot_curves(panels, IMAGE_DIRECTORY / "jumpstart.png", "log₁₀ samples")
    return format_table(["samples to a mean of 99% of the optimal value", *curves], rows)


def run_task_stream(seed, pre_eliminate):
    """Identification queries, all queries and ε-optimality: means over the start-up, and over the 300 tasks after."""
    tasks, outcomes = families.objectworld(seed=seed), []
    transfer = SequentialTransfer(8, 25, 4, gamma=0.9, epsilon=0.5, pre_eliminate=pre_eliminate, seed=seed)
    for task_number, index in enumerate(islice(families.task_stream(families.cyclic_chain(8), seed), 600)):
        result = transfer.solve(tasks[index].sampler(1000 * seed + task_number))
        outcomes.append(
            [result.identification_queries, result.n_queries, tasks[index].suboptimality(result.policy) <= 0.5]
        )
    return np.reshape(outcomes, (2, 300, 3)).mean(axis=1).tolist()


def report_stream(result):
    sequential, static = np.reshape(result, (5, 2, 2, 3)).swapaxes(0, 1)
    phases = {"start-up": static[:, 0], "static": static[:, 1], "sequential": sequential[:, 1]}
    rows = [
        [
            name,
            format_median_range(values[:, 0], 0),
            format_median_range(values[:, 1], 0),
            format_median_range(100 * values[:, 2], 1),
        ]
        for name, values in phases.items()
    ]
    ratios = sequential[:, 1, 0] / static[:, 1, 0]
    return (
        format_table(["per task", "identification queries", "all queries", "% ε-optimal"], rows)
        + f"\n\nSequential ÷ static identification queries: {format_median_range(ratios)} (≤ 0.5: "
        f"{format_verdict(np.median(ratios) <= 0.5)})."
    )


def compute_estimation_errors(n_tasks, seed):
    generator = np.random.default_rng(seed)
    blocks = generator.dirichlet(np.ones(5), (4, 6))
    chain = 0.85 * np.roll(np.eye(4), 1, 0) + 0.15 * generator.dirichlet(np.ones(4), 4).T
    samples = generator.multinomial(30, blocks[list(islice(families.task_stream(chain, seed), n_tasks))]) / 30
    means, estimated_chain = estimate_hmm(samples.reshape(n_tasks, -1), 4, generator)
    order = match_columns(blocks.reshape(4, -1).T, means)
    estimates = (
        project_onto_simplex(means.T[order].reshape(blocks.shape)),
        project_onto_simplex(estimated_chain.T).T[np.ix_(order, order)],
    )
    return [abs(estimate - expected).max() for estimate, expected in zip(estimates, (blocks, chain), strict=True)]


def measure_errors():
    return {
        n_tasks: [compute_estimation_errors(n_tasks, seed) for seed in range(8)] for n_tasks in (300, 1200, 4800, 19200)
    }


def report_errors(result):
    rows = [
        [n_tasks, *(format_median_range(errors, 3) for errors in np.transpose(runs))]
        for n_tasks, runs in result.items()
    ]
    slopes = np.polyfit(np.log(list(map(int, result))), np.log(np.median(list(result.values()), axis=1)), 1)[0]
    return format_table(["tasks", "largest error in O", "in T"], [*rows, ["slope in log-log", *slopes.round(2)]])


def time_identification(size):
    tasks = families.two_rooms(size)
    return time_call(lambda: PTUM(tasks).solve(tasks[7].sampler(0)))


def measure_decomposition(n_tasks):
    tasks = families.two_rooms(crossed=False)
    transfer = SequentialTransfer(12, 144, 4, startup_tasks=10 * n_tasks, seed=0)
    for task_number, index in enumerate(islice(families.task_stream(families.cyclic_chain(12), 0), n_tasks)):
        transfer.solve(tasks[index].sampler(task_number))
    start_time = time.perf_counter()
    transfer.fit()
    elapsed = time.perf_counter() - start_time
    error = max(min(abs(model.transitions - task.transitions).max() for model in transfer.models) for task in tasks)
    return [elapsed, get_peak_megabytes(), error]


def measure_cost():
    time_identification(4)
    return {
        "identify": [[time_identification(size) for _ in range(3)] for size in (12, 38)],
        "decompose": [run_in_new_process(measure_decomposition, n) for n in (1000, 10_000)],
    }


def report_cost(result):
    (small_seconds, large_seconds), (cost_1k, cost_10k) = result["identify"], result["decompose"]
    return (
        f"Building PTUM on the 12 two-room tasks and identifying one takes {format_median_range(small_seconds)} s at "
        f"12×12 (< 1: {format_verdict(np.median(small_seconds) < 1)}), and {format_median_range(large_seconds)} s at "
        f"38×38. Fitting 1,000 tasks at 12×12 takes {cost_1k[0]:.1f} s, and the whole process peaks at "
        f"{cost_1k[1]:.0f} MB (< 2 GB: {format_verdict(cost_1k[1] < 2000)}); the largest error of a transition "
        f"probability is {cost_1k[2]:.3f}. For 10,000 tasks these are {cost_10k[0]:.1f} s, {cost_10k[1]:.0f} MB and "
        f"{cost_10k[2]:.3f}."
    )


PARTS = {
    "guarantee": (measure_guarantee, report_guarantee),
    "jumpstart": (measure_jumpstart, report_jumpstart),
    "stream": (
        lambda: run_in_workers(
            run_task_stream, [(seed, pre_eliminate) for seed in range(5) for pre_eliminate in (True, False)]
        ),
        report_stream,
    ),
    "estimation": (measure_errors, report_errors),
    "ptum_cost": (measure_cost, report_cost),
}

if __name__ == "__main__":
    run_parts("sequential_results", PARTS, __doc__)
