"""Measure the effect of pre-training on downstream tasks, and write it into docs/transfer_results.md."""

from itertools import product

import gymnasium as gym
import numpy as np
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.evaluation import evaluate_policy

import sb3_maxent
from benchmarks.charts import plot_mean_curves
from benchmarks.harness import (
    RUN_DIRECTORY,
    format_median_range,
    format_table,
    format_verdict,
    run_in_workers,
    run_parts,
    time_call,
)
from benchmarks.tasks import compute_success_auc, finetune_agent, make_agent, pretrain_explorer
from sb3_maxent import RecurrentTRPO, evaluate_exploration, make_env_batch, warm_start
from sb3_maxent.plotting.curves import format_mean_with_interval

TASKS = {"GridSlope north": ("GridSlope", 1), "MultiGrid member 0": ("MultiGrid", 0)}
EXPLORERS, SCRATCH_ALGORITHMS = ("HMepol", "Mepol"), ("TRPO", "RecurrentTRPO")
GOAL_SEEDS, EXPLORER_COUNT, FINETUNING_STEPS = range(10), 3, 200_000


def measure_goals():
    def get_explorer_path(name, env_name, seed):
        return RUN_DIRECTORY / f"default_{name}_{env_name}_{seed % EXPLORER_COUNT}.zip"

    env_names = [env_name for env_name, _ in TASKS.values()]
    explorer_cases = product(EXPLORERS, env_names, range(EXPLORER_COUNT))
    run_in_workers(
        pretrain_explorer,
        [
            (name, env_name, 1_000_000, seed, get_explorer_path(name, env_name, seed))
            for name, env_name, seed in explorer_cases
        ],
    )
    jobs = [
        (
            get_explorer_path(method, env_name, goal_seed) if method in EXPLORERS else method,
            env_name,
            {"member": member, "goal_seed": goal_seed},
            FINETUNING_STEPS,
            goal_seed,
        )
        for env_name, member in TASKS.values()
        for method in EXPLORERS + SCRATCH_ALGORITHMS
        for goal_seed in GOAL_SEEDS
    ]
    curves = iter(run_in_workers(finetune_agent, jobs))
    return {
        task: {method: [next(curves) for _ in GOAL_SEEDS] for method in EXPLORERS + SCRATCH_ALGORITHMS}
        for task in TASKS
    }


def report_goals(result):
    rows, target_lines = [], []
    for task, methods in result.items():
        summary = {}
        for method, curves in methods.items():
            success_rate, initial_lengths, final_lengths = np.array(
                [(curve["success"][-1], curve["length"][0], curve["length"][-1]) for curve in curves]
            ).T
            summary[method] = (
                success_rate.mean(),
                final_lengths.mean() / initial_lengths.mean(),
                compute_success_auc(curves).mean(),
            )
            label = f"{method} start" if method in EXPLORERS else f"scratch {method}"
            length_cell = f"{initial_lengths.mean():.0f} → {final_lengths.mean():.0f}"
            rows.append([task, label, f"{success_rate.mean():.0%} (worst goal {success_rate.min():.0%})", length_cell])
            rows[-1].append(format_mean_with_interval(compute_success_auc(curves)))
        success_rate, length_ratio, hmepol_auc = summary["HMepol"]
        auc_ratio = hmepol_auc / summary["TRPO"][2]
        target_lines.append(
            f"- {task}: success {success_rate:.0%} (≥ 90%: {format_verdict(success_rate >= 0.9)}); steps fall to "
            f"{length_ratio:.2f} of the explorer's (≤ 0.5: {format_verdict(length_ratio <= 0.5)}); {auc_ratio:.1f}× "
            f"scratch TRPO's area (≥ 2×: {format_verdict(auc_ratio >= 2)})."
        )
    panels = {
        task: {method: [curve["success"] for curve in curves] for method, curves in methods.items()}
        for task, methods in result.items()
    }
    plot_mean_curves(
        "goals", np.linspace(0, FINETUNING_STEPS / 1000, 11), panels, "thousand steps", "success rate", (-0.03, 1.03)
    )
    header = ["task", "method", "final success", "mean steps, first → last", "area under the curve"]
    return format_table(header, rows) + "\n\n" + "\n".join(target_lines)


def measure_entropy_change(name, algorithm, env_id, seed):
    """Return the entropy change over 20 updates without a goal: with defaults, and with only a zeroed critic."""

    def make_task():
        env = gym.make(env_id)
        env.unwrapped.goal_position = np.inf  # Disables MountainCar's goal. The gridworld has no goal.
        return env

    explorer = getattr(sb3_maxent, name)("MlpPolicy", make_task, seed=seed).learn(200_000)
    changes = {}
    for variant in ("shipped", "plain") if name == "Mepol" and "MountainCar" in env_id else ("shipped",):
        kwargs = {"rollout_buffer_class": RolloutBuffer} if variant == "plain" else {}
        agent = warm_start({"TRPO": TRPO, "PPO": PPO}[algorithm], explorer, make_task, seed=seed, **kwargs)
        if variant == "plain":
            agent.policy.value_net.bias.data.zero_()
        initial_entropy = evaluate_exploration(agent, make_task, n_groups=10, seed=0).entropy
        changes[variant] = (
            evaluate_exploration(agent.learn(20 * 2048), make_task, n_groups=10, seed=0).entropy - initial_entropy
        )
    return changes


def measure_drift():
    cases = [("HMepol", "TRPO"), ("Mepol", "TRPO"), ("Mepol", "PPO")]
    jobs = [(*case, env_id, 0) for env_id in ("MaxEnt/GridSlope-v0", "MountainCar-v0") for case in cases]
    return [
        [*job[:3], changes] for job, changes in zip(jobs, run_in_workers(measure_entropy_change, jobs), strict=True)
    ]


def report_drift(result):
    rows = [
        [
            env_id,
            f"{name} → {algorithm}",
            f"{changes['shipped']:+.3f}, {format_verdict(abs(changes['shipped']) <= 0.05)}",
            f"{changes['plain']:+.3f}" if "plain" in changes else "",
        ]
        for name, algorithm, env_id, changes in result
    ]
    return format_table(["task", "start", "change of entropy (within 0.05)", "with only a zeroed critic"], rows)


def make_cartpole_without_velocities():
    space = gym.spaces.Box(-np.inf, np.inf, (2,))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda observation: observation[::2], space)


def train_cartpole(initialization, seed):
    agent = make_agent(initialization, make_env_batch(make_cartpole_without_velocities, 16), seed).learn(100_000)
    return evaluate_policy(
        agent, make_env_batch(make_cartpole_without_velocities, 20, seed=10**6), 20, deterministic=False
    )[0]


def measure_memory():
    returns = run_in_workers(train_cartpole, list(product(SCRATCH_ALGORITHMS, range(3))))
    return {"TRPO": returns[:3], "RecurrentTRPO": returns[3:]}


def report_memory(result):
    return format_table(
        ["from scratch", "return, of 500"], [[name, format_median_range(values, 0)] for name, values in result.items()]
    )


def measure_speed():
    def measure_fps(algorithm, policy, **kwargs):
        env = make_env_batch("MaxEnt/GridSlope-v0", 16, member=0, goal=(-0.6, 0.3))
        model = algorithm(policy, env, n_steps=128, seed=0, **kwargs).learn(1)
        return [2048 / time_call(model.learn, 2048) for _ in range(3)]

    lstm_kwargs = {"policy_kwargs": {"lstm_hidden_size": 32, "net_arch": [64, 64]}}
    return {
        "RecurrentTRPO, GRU": measure_fps(RecurrentTRPO, "MlpPolicy"),
        "RecurrentTRPO, LSTM": measure_fps(RecurrentTRPO, "MlpPolicy", policy_kwargs={"encoder": "lstm"}),
        "RecurrentPPO": measure_fps(RecurrentPPO, "MlpLstmPolicy", **lstm_kwargs),
        "RecurrentPPO, minibatches of 512": measure_fps(RecurrentPPO, "MlpLstmPolicy", batch_size=512, **lstm_kwargs),
    }


def report_speed(result):
    ratio = np.median(result["RecurrentTRPO, GRU"]) / np.median(result["RecurrentPPO"])
    rows = [[name, format_median_range(fps_values, 0)] for name, fps_values in result.items()]
    summary = f"With default arguments that is {ratio:.1f}× (target 2×: {format_verdict(ratio >= 2)})."
    return format_table(["", "steps per second"], rows) + f"\n\n{summary}"


if __name__ == "__main__":
    parts = {
        "goals": (measure_goals, report_goals),
        "drift": (measure_drift, report_drift),
        "memory": (measure_memory, report_memory),
        "trpo_speed": (measure_speed, report_speed),
    }
    run_parts("transfer_results", parts, __doc__)
