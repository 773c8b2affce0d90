"""Crook & Hayes's comparison, and the tabular learners' speed. Writes docs/tabular_results.md."""

import json
import os
from itertools import count, product
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.charts import IMAGE_DIRECTORY
from benchmarks.harness import (
    ROOT,
    format_median_range,
    format_table,
    format_verdict,
    load_config,
    load_entry,
    run_in_workers,
    run_parts,
    time_call,
)
from sb3_maxent import MCESP, CEQLambda, QLambda, SarsaLambda, check_policy, load_pomdp, plot_policy
from sb3_maxent.envs.aliased_grid import AGENTS
from sb3_maxent.plotting.curves import Curve, format_mean_with_interval, plot_curves

GRID_ID, STEP_COUNT, TRIAL_COUNT = "MaxEnt/AliasedGrid-v0", 300_000, 3
HYPERPARAMETER_GRID = list(product([0.01, 0.02, 0.05, 0.1, 0.3], [0.8, 0.9, 0.99, 1], [0.8, 0.9, 0.99, 1]))
# Step count × α for the long runs. It increases with the number of table entries that an agent uses.
STEPS_TIMES_RATE = {"basic": 3000, "memory": 12_000, "active": 40_000}
METHODS = {"CEQ(λ)": (CEQLambda, {}), "SARSA(λ)": (SarsaLambda, {})}
ABLATIONS = {"CEQ(λ) without isolation": (CEQLambda, {"isolation": False}), "Watkins's Q(λ)": (QLambda, {})}


def admits_satisficing_policy(model, budget=200_000):
    """Backtracking over the basic agent's policies. Return False if the search exceeds ``budget`` calls."""
    steps, starts = np.split(model.outcomes[["state", "observation", "terminated"]], [model.offsets[-2]])
    steps, starts, call_counter = steps.tolist(), starts.tolist(), count()

    def extend_policy(policy):
        solved, unassigned = set(), None
        for state, observation, terminated in starts:
            path = set()
            while not terminated and state not in solved and observation in policy:
                if state in path:
                    return False
                path.add(state)
                state, observation, terminated = steps[state * 4 + policy[observation]]
            if terminated or state in solved:
                solved |= path
            elif unassigned is None or len(path) > unassigned[0]:
                unassigned = len(path), observation
        if unassigned is None:
            return True
        return next(call_counter) < budget and any(
            extend_policy({**policy, unassigned[1]: action}) for action in range(4)
        )

    return extend_policy({})


def find_solvable_map(n_walls):
    """The first map with ``n_walls`` walls that is shown to admit a satisficing policy."""
    for seed in count(100 * n_walls):
        kwargs = {"layout": "random", "n_walls": n_walls, "map_seed": seed}
        if admits_satisficing_policy(gym.make(GRID_ID, **kwargs).unwrapped.model):
            return kwargs


def find_solvable_maps():
    return run_in_workers(find_solvable_map, [(n_walls,) for n_walls in range(4, 24, 2)])


def compute_satisficing_rates(method, agent, kwargs, n_trials, short_rates=None):
    """One rate per grid point. With ``short_rates``, rerun only those that ``STEPS_TIMES_RATE`` lengthens."""
    (algorithm, algorithm_kwargs), env = (METHODS | ABLATIONS)[method], gym.make(GRID_ID, agent=agent, **kwargs)
    rates = list(short_rates or [None] * len(HYPERPARAMETER_GRID))
    for index, (alpha, gamma, decay) in enumerate(HYPERPARAMETER_GRID):
        steps = round(STEPS_TIMES_RATE[agent] / alpha) if short_rates else STEP_COUNT
        if short_rates and steps <= STEP_COUNT:
            continue
        outcomes, hyperparameters = [], {"trace_decay": decay, "n_steps": STEP_COUNT, **algorithm_kwargs}
        for seed in 1000 * kwargs["map_seed"] + index * n_trials + np.arange(n_trials):
            model = algorithm("TabularPolicy", env, alpha, gamma, seed=int(seed), **hyperparameters)
            outcomes.append(check_policy(model.learn(steps, log_interval=None), env).satisfices)
        rates[index] = np.mean(outcomes)
    return rates


def measure_long_runs():
    """Reads the short runs' results from satisficing.json."""
    short_result = json.loads((ROOT / "benchmarks" / "results" / "satisficing.json").read_text())
    conditions = list(product(METHODS, AGENTS))
    jobs = [
        (method, agent, kwargs, TRIAL_COUNT, rates)
        for method, agent in conditions
        for kwargs, rates in zip(short_result["worlds"], short_result["shares"][method][agent], strict=True)
    ]
    rates = iter(run_in_workers(compute_satisficing_rates, jobs))
    return {
        "shares": {
            method: {agent: [next(rates) for _ in short_result["worlds"]] for agent in AGENTS} for method in METHODS
        }
    }


def measure_grid():
    maps = find_solvable_maps()
    conditions = [*product(METHODS, AGENTS, [TRIAL_COUNT]), *product(ABLATIONS, ["basic"], [1])]
    jobs = [(method, agent, kwargs, n_trials) for method, agent, n_trials in conditions for kwargs in maps]
    rates = iter(run_in_workers(compute_satisficing_rates, jobs))
    result = {"worlds": maps, "shares": {}}
    for method, agent, _ in conditions:
        result["shares"].setdefault(method, {})[agent] = [next(rates) for _ in maps]
    return result


def report_grid(result):
    rates_by_map = {
        method: {agent: 100 * np.mean(rates, axis=1) for agent, rates in agents.items()}
        for method, agents in result["shares"].items()
    }
    overall = {method: np.mean(list(rates_by_map[method].values()), axis=0) for method in METHODS}
    rows = [
        [
            method,
            *(format_mean_with_interval(agents[agent], 0) if agent in agents else "" for agent in AGENTS),
            format_mean_with_interval(overall[method], 1) if method in overall else "",
        ]
        for method, agents in rates_by_map.items()
    ]
    ceq_rates, sarsa_rates = overall.values()
    differences = ceq_rates - sarsa_rates
    return (
        format_table(["% of runs that satisfice", *AGENTS, "all"], rows)
        + f"\n\nCEQ(λ) ≥ 96%: {format_verdict(ceq_rates.mean() >= 96)}. Its lead over SARSA(λ), paired by world, is "
        + f"{format_mean_with_interval(differences, 1)} points (≥ 10: {format_verdict(differences.mean() >= 10)})."
    )


CURVE_METHODS = {
    "CEQ(λ)": (CEQLambda, {}),
    "SARSA(λ)": (SarsaLambda, {}),
    "MCESP-SAA": (MCESP, {"variant": "saa", "n_samples": 300}),
    "MCESP-CE": (MCESP, {"variant": "ce", "learning_rate": 0.002, "threshold": 0.02}),
    "MCESP-PALO": (MCESP, {"variant": "palo", "return_range": (-50, 0), "epsilon": 2}),
}
CHECKPOINTS = np.geomspace(10_000, 10_000_000, 13).round(-3).astype(int)


class PolicyCheckCallback(BaseCallback):
    def __init__(self, env):
        super().__init__()
        self.env, self.solved_percentages = env, []

    def _on_step(self):
        if self.num_timesteps in CHECKPOINTS:
            self.solved_percentages.append(compute_solved_percentage(self.model, self.env))
        return True


def compute_solved_percentage(model, env):
    n_starts = np.diff(env.unwrapped.model.offsets)[-1]
    return 100 - 100 * len(check_policy(model, env).stuck_starts) / n_starts


def compute_learning_curve(name, kwargs, seed):
    algorithm, algorithm_kwargs = CURVE_METHODS[name]
    env = gym.make(GRID_ID, max_episode_steps=25 if algorithm is MCESP else None, **kwargs)
    algorithm_kwargs = algorithm_kwargs or {"exploration_fraction": 200_000 / CHECKPOINTS[-1]}
    model = algorithm("TabularPolicy", env, gamma=0.9, seed=seed, callback_interval=1000, **algorithm_kwargs)
    callback = PolicyCheckCallback(env)
    model.learn(int(CHECKPOINTS[-1]), callback)
    padding_length = len(CHECKPOINTS) - len(callback.solved_percentages)
    return callback.solved_percentages + [compute_solved_percentage(model, env)] * padding_length


def measure_curves():
    maps = find_solvable_maps()
    return {
        name: run_in_workers(compute_learning_curve, [(name, kwargs, seed) for seed, kwargs in enumerate(maps)])
        for name in CURVE_METHODS
    }


def report_curves(result):
    curves = {name: [Curve(np.log10(CHECKPOINTS), np.array(run)) for run in runs] for name, runs in result.items()}
    plot_curves(
        {("basic agent", "% of starts that reach the goal"): curves}, IMAGE_DIRECTORY / "mcesp.png", "log₁₀ steps"
    )
    rows = [
        [name, *(format_mean_with_interval(np.array(runs)[:, index], 0) for index in (4, 8, 12))]
        for name, runs in result.items()
    ]
    return format_table(["% of starts solved after", "100k steps", "1M", "10M"], rows)


def measure_sutton():
    env, steps, totals = gym.make(GRID_ID), load_entry("ceq_lambda", GRID_ID)["n_timesteps"], []
    for seed in range(20):
        model = CEQLambda("TabularPolicy", env, seed=seed, **load_config("ceq_lambda", GRID_ID)).learn(steps)
        totals.append(str(check_policy(model, env).total_steps))
        if seed == 0:
            plot_policy(model, env, IMAGE_DIRECTORY / "sutton.png")
    return totals


def report_sutton(totals):
    totals = np.array(totals, dtype=float)
    outliers = "".join(f", and one {total:g}" for total in totals[totals != 416])
    return (
        f"With the shipped entry, {(totals == 416).sum()} of seeds 0 to 19 total 416 steps{outliers}: "
        f"{format_verdict(np.median(totals) == 416)}."
    )


def measure_files():
    """For each file in the directory given by the environment variable POMDP_FOLDER."""
    rows = []
    for path in sorted(Path(os.environ["POMDP_FOLDER"]).glob("*.[pP][oO][mM][dD][pP]")):
        env = load_pomdp(path)
        models = [
            [algorithm("TabularPolicy", env, gamma=0.95, seed=seed) for seed in range(5)]
            for algorithm, _ in METHODS.values()
        ]
        rows.append(
            [
                path.stem,
                *(
                    format_median_range([check_policy(model.learn(1_000_000), env).value for model in group], 4)
                    for group in models
                ),
            ]
        )
    return rows


SPEED_CASES = {
    "Sutton's maze": (GRID_ID, {}, 1),
    "40×40, active": (GRID_ID, {"layout": "random", "shape": (40, 40), "n_walls": 300, "agent": "active"}, 1),
    "Taxi-v4": ("Taxi-v4", {}, 1),
    "FrozenLake8x8-v1, 8 envs": ("FrozenLake8x8-v1", {}, 8),
    "Blackjack-v1": ("Blackjack-v1", {}, 1),
}


def measure_speed():
    result = {}
    for label, (env_id, kwargs, n_envs) in SPEED_CASES.items():
        env, result[label] = make_vec_env(env_id, n_envs, 0, env_kwargs=kwargs), []
        for seed in range(6):
            general, compiled = (
                CEQLambda("TabularPolicy", env, gamma=0.9, seed=seed, compile_env=compile_env)
                for compile_env in (False, True)
            )
            general_fps = 20_000 / time_call(general.learn, 20_000)
            # Replay the learner's actions with the same seed, so that both timings include the same number of resets.
            actions = []
            CEQLambda("TabularPolicy", env, gamma=0.9, seed=seed, compile_env=False).learn(
                20_000, lambda callback_locals, _, recorded=actions: recorded.append(callback_locals["actions"]) or True
            )
            env.seed(seed)
            env.reset()
            env_fps = 20_000 / time_call(
                lambda actions=actions, env=env: [env.step(action) and None for action in actions]
            )
            compiled_fps = 2_000_000 / time_call(compiled.learn, 2_000_000) if compiled.learn(1).is_compiled else 0
            result[label] += [[env_fps, general_fps, compiled_fps]] if seed else []
    return result


def report_speed(result):
    rows = []
    for label, rounds in result.items():
        env_fps, general, compiled = np.array(rounds).T
        overhead, speedup = env_fps / general, compiled / general
        compiled_cells = (
            [
                f"{np.median(compiled) / 1e6:.1f}M",
                f"{format_median_range(speedup, 0)}, {format_verdict(np.median(speedup) >= 50)}",
            ]
            if compiled.any()
            else ["", ""]
        )
        rows.append(
            [
                label,
                f"{np.median(general) / 1e3:.0f}k",
                f"{format_median_range(overhead)}, {format_verdict(np.median(overhead) <= 1.5)}",
                *compiled_cells,
            ]
        )
    return format_table(
        ["", "general, steps/s", "time ÷ stepping (≤ 1.5)", "compiled, steps/s", "÷ general (≥ 50)"], rows
    )


PARTS = {
    "satisficing": (measure_grid, report_grid),
    "satisficing_longer": (measure_long_runs, report_grid),
    "mcesp": (measure_curves, report_curves),
    "sutton": (measure_sutton, report_sutton),
    "pomdp_files": (measure_files, lambda rows: format_table(["exact value, γ = 0.95", *METHODS], rows)),
    "tabular_speed": (measure_speed, report_speed),
}

if __name__ == "__main__":
    run_parts("tabular_results", PARTS, __doc__)
