"""
The bonus, the off-policy explorer and fine-tuned agents: OMP_NUM_THREADS=1 python -m benchmarks.sample_efficiency TABLE

Results are added to benchmarks/results/sample_efficiency.json, and the table is rewritten in its page of docs/.
"""

import argparse
import time
from functools import partial

import numpy as np
import torch as th
from sb3_contrib import TRPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.exploration_tasks import make_minigrid
from benchmarks.harness import format_median_range, format_table, replace_section, update_results
from benchmarks.transfer_cases import MAZES, StopWhenSolved, measure_deterministic_success, measure_five_goals
from sb3_maxent import (
    CategoricalExtractor,
    EntropyBonusCallback,
    OffPolicyMepol,
    Soap,
    make_env_batch,
)
from sb3_maxent.envs.maze_layouts import MAZE_TEXTS, parse_maze

_MAX_MINIGRID_STEPS = 600_000
_SOAP_KWARGS = {"learning_rate": 3e-3, "n_steps": 64, "n_epochs": 2}
_ADAM_KWARGS = {"learning_rate": 1e-3, "n_steps": 64, "n_epochs": 4}
# RL Zoo's settings for MountainCar-v0, with smaller layers.
_DQN_KWARGS = {
    "learning_rate": 4e-3, "batch_size": 128, "buffer_size": 10_000, "learning_starts": 1000, "gamma": 0.98,
    "target_update_interval": 600, "train_freq": 16, "gradient_steps": 8, "exploration_fraction": 0.2,
    "exploration_final_eps": 0.07,
}  # fmt: skip


def measure_maze_coverage(layout, seed):
    model = OffPolicyMepol("MlpPolicy", make_env_batch("MaxEnt/Maze2d-v0", 10, layout=layout), seed=seed).learn(100_000)
    bins_per_side, result = 10 if layout in ("bottleneck", "large") else 20, {}
    for step_count in (40_000, 100_000):
        states = model.replay_buffer.next_observations[: step_count // model.n_envs].reshape(-1, 2)
        bin_count = len(np.unique((states.astype(np.float64) * bins_per_side).astype(int), axis=0))
        result[f"coverage at {step_count:,}"] = bin_count / (parse_maze(layout).free_cells.sum() * bins_per_side**2)
    return result


def measure_minigrid_steps(name, optimizer_name, seed):
    """:param optimizer_name: either Soap or Adam"""
    optimizer_class, settings = (Soap, _SOAP_KWARGS) if optimizer_name == "Soap" else (th.optim.Adam, _ADAM_KWARGS)
    policy_kwargs = {"features_extractor_class": CategoricalExtractor, "optimizer_class": optimizer_class}
    policy_kwargs |= {"net_arch": [128], "activation_fn": th.nn.ReLU}
    model = PPO(
        "MlpPolicy", make_env_batch(partial(make_minigrid, name), 16), batch_size=256, gamma=0.95, gae_lambda=0.9,
        ent_coef=0.01, policy_kwargs=policy_kwargs, seed=seed, **settings,
    )  # fmt: skip
    model.learn(_MAX_MINIGRID_STEPS, [EntropyBonusCallback(), stop_callback := StopWhenSolved()])
    return {"thousand steps": model.num_timesteps / 1000 if stop_callback.is_solved else np.inf}


def measure_return(algorithm, env_id, step_count, has_bonus, seed, **kwargs):
    model = algorithm("MlpPolicy", env_id, seed=seed, **kwargs)
    model.learn(step_count, EntropyBonusCallback() if has_bonus else None)
    return {"return": evaluate_policy(model, make_env_batch(env_id, 20, 10**6), 20)[0]}


RETURN_CASES = {
    "SAC, MountainCarContinuous-v0, 30k": partial(measure_return, SAC, "MountainCarContinuous-v0", 30_000),
    "DQN, MountainCar-v0, 100k": partial(measure_return, DQN, "MountainCar-v0", 100_000, **_DQN_KWARGS),
    "PPO, CartPole-v1, 30k": partial(measure_return, PPO, "CartPole-v1", 30_000),
    "SAC, Pendulum-v1, 10k": partial(measure_return, SAC, "Pendulum-v1", 10_000),
    "PPO, HalfCheetah-v5, 200k": partial(measure_return, PPO, "HalfCheetah-v5", 200_000),
}
# Each table's page, the digits of its figures, and a function of the seed for each of its rows.
TABLES = {
    "mazes": ("off_policy", 3, {layout: partial(measure_maze_coverage, layout) for layout in MAZE_TEXTS}),
    "minigrid": (
        "bonus", 0,
        {
            f"{optimizer_name}, {name}": partial(measure_minigrid_steps, name, optimizer_name)
            for optimizer_name in ("Soap", "Adam") for name in ("DoorKey-8x8", "KeyCorridorS3R3", "MultiRoom-N6")
        },
    ),
    "five_goals": (
        "transfer_results", 0,
        {f"{maze}, {x.__name__}": partial(measure_five_goals, maze, x) for maze in MAZES for x in (TRPO, SAC)},
    ),
    "returns": (
        "bonus", 0,
        {
            f"{name}, {'bonus' if has_bonus else 'no bonus'}": partial(measure, has_bonus)
            for name, measure in RETURN_CASES.items() for has_bonus in (True, False)
        },
    ),
    "deterministic": (
        "transfer_results", 2, {f"{x:,} steps": partial(measure_deterministic_success, x) for x in (20_000, 100_000)}
    ),
}  # fmt: skip


def format_results(table, results):
    _, digits, cases = TABLES[table]
    runs_by_case = {case: list(results[case].values()) for case in cases if case in results}
    columns = sorted(next(iter(runs_by_case.values()))[0], key=lambda name: (name == "seconds", len(name)))
    rows = [
        [
            case,
            len(runs),
            *(format_median_range([x[name] for x in runs], digits * (name != "seconds")) for name in columns),
        ]
        for case, runs in runs_by_case.items()
    ]
    return format_table(["case", "seeds", *columns], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("prefixes", nargs="*", default=[""], help="of the rows to measure; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    arguments = parser.parse_args()
    page, _, cases = TABLES[arguments.table]
    for seed in arguments.seeds:
        for case in [case for case in cases if case.startswith(tuple(arguments.prefixes))]:
            start_time = time.perf_counter()
            result = {**cases[case](seed), "seconds": time.perf_counter() - start_time}
            print(case, seed, result := {name: round(float(value), 4) for name, value in result.items()}, flush=True)
            with update_results("sample_efficiency") as results:
                results.setdefault(arguments.table, {}).setdefault(case, {})[str(seed)] = result
                replace_section(page, arguments.table, format_results(arguments.table, results[arguments.table]))
