"""Measure default explorers on third-party environments, and write the results into docs/user_env_results.md."""

import time
from contextlib import closing
from functools import partial
from itertools import product

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.harness import (
    RUN_DIRECTORY,
    format_median_range,
    format_table,
    format_verdict,
    run_in_workers,
    run_parts,
    time_call,
)
from benchmarks.knn_reward import KnnRewardCallback
from benchmarks.tasks import make_agent
from benchmarks.user_tasks import HELD_OUT_TASKS, TASKS, StepTimer, make_ant
from sb3_maxent import HMepol, Mepol, make_env_batch
from sb3_maxent.wrappers.horizon import find_horizon

SEEDS = range(3)
METHODS = ("random", "PPO", "HMepol")
# Fractions of the step budget after which HMepol is evaluated. For Ant, 0.375 is 1.5M steps.
CHECKPOINT_FRACTIONS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.375, 0.5, 0.7)
# Score description, target description, and a predicate on the median scores of HMepol and of random actions.
_HILLTOP_TARGET = "% of episodes on the hilltop", "≥ 50", lambda score, random_score: score >= 50
TARGETS = {
    "MountainCar": _HILLTOP_TARGET,
    "MountainCar, x": _HILLTOP_TARGET,
    "MountainCarContinuous": _HILLTOP_TARGET,
    "Acrobot": ("occupied cells", "≥ 2× random", lambda score, random_score: score >= 2 * random_score),
    "FrozenLake": ("frozen cells visited", "all 52", lambda score, random_score: score == 52),
    "MiniGrid": ("cells per episode", "≥ 2× random", lambda score, random_score: score >= 2 * random_score),
}


class EntropyCurveCallback(BaseCallback):
    """Record [steps, seconds, entropy] at each checkpoint and after training. Evaluation time is excluded."""

    def __init__(self, task, checkpoint_fractions):
        super().__init__()
        self.task, self.curve = task, []
        self.pending_timesteps = [fraction * task.step_count for fraction in checkpoint_fractions]
        self.start_time = time.perf_counter()

    def _on_rollout_start(self):
        if self.pending_timesteps and self.model.num_timesteps >= self.pending_timesteps[0]:
            self.pending_timesteps.pop(0)
            self._on_training_end()

    def _on_training_end(self):
        now = time.perf_counter()
        self.curve.append([self.model.num_timesteps, now - self.start_time, self.task.evaluate_entropy(self.model)])
        self.start_time += time.perf_counter() - now

    def _on_step(self):
        return True


def make_ppo_baseline(task, seed):
    """Return SB3's PPO with VecNormalize and rollouts of about 10,000 steps, and its intrinsic reward callback."""
    horizon = find_horizon(make_env_batch(task.env, 1))
    env = BaseAlgorithm._wrap_env(make_env_batch(task.env, 10_000 // horizon), monitor_wrapper=False)
    env = VecNormalize(env, norm_obs=isinstance(env.observation_space, gym.spaces.Box), norm_reward=False)
    reward_callback = KnnRewardCallback(env, *((30, 20) if task.env is make_ant else (8, 5)), task.features)
    return PPO("MlpPolicy", env, 5e-4, n_steps=horizon, batch_size=500, n_epochs=5, seed=seed), reward_callback


def get_explorer_path(name, seed):
    return RUN_DIRECTORY / f"user_{name}_{seed}.zip"


def run_task(name, method, seed, checkpoint_fractions=CHECKPOINT_FRACTIONS):
    task, model = TASKS[name], None
    if method == "random":
        curve = [[0, 0, task.evaluate_entropy(None)]]
    else:
        PPO("MlpPolicy", "CartPole-v1")  # Warm-up: the first optimizer triggers lazy imports in torch.
        curve_callback = EntropyCurveCallback(task, checkpoint_fractions if method == "HMepol" else ())
        if method == "PPO":
            model, reward_callback = make_ppo_baseline(task, seed)
            model.learn(task.step_count, [reward_callback, curve_callback], log_interval=None)
        else:
            model = task.make_explorer(seed)
            model.learn(task.step_count, curve_callback, log_interval=None).save(get_explorer_path(name, seed))
        curve = curve_callback.curve
    return {"curve": curve, "score": task.compute_score and task.compute_score(model, task.env)}


def measure_tasks(names, methods=METHODS, seeds=SEEDS, checkpoint_fractions=CHECKPOINT_FRACTIONS):
    jobs = [
        (name, method, seed, checkpoint_fractions)
        for name, method in product(names, methods)
        for seed in (seeds[:1] if method == "random" else seeds)
    ]
    result = {name: {method: [] for method in methods} for name in names}
    for (name, method, *_), outcome in zip(jobs, run_in_workers(run_task, jobs), strict=True):
        result[name][method].append(outcome)
    return result


def get_final_values(runs, column):
    return [run["curve"][-1][column] for run in runs]


def find_convergence_time(curve, entropy):
    """Return the time of the first evaluation from which ``curve`` stays at or above ``entropy``, or infinity."""
    times, below_flags = [point[1] for point in curve] + [np.inf], [point[2] < entropy for point in curve]
    return times[max((index + 1 for index, is_below in enumerate(below_flags) if is_below), default=0)]


def report_tasks(result):
    rows, target_lines = [], []
    for name, methods in result.items():
        scores = {method: [run["score"] for run in runs] for method, runs in methods.items()}
        for method, runs in methods.items():
            score = (
                "" if scores[method][0] is None else format_median_range(scores[method], 1 if name == "MiniGrid" else 0)
            )
            duration = "" if method == "random" else format_median_range(get_final_values(runs, 1), 0)
            rows.append(
                [
                    name if method == "random" else "",
                    method,
                    score,
                    format_median_range(get_final_values(runs, 2)),
                    duration,
                ]
            )
        target_statuses = []
        if name in TARGETS:
            score_description, target, meets_target = TARGETS[name]
            is_met = meets_target(np.median(scores["HMepol"]), np.median(scores["random"]))
            target_statuses.append(f"the score is {score_description} ({target}: {format_verdict(is_met)})")
        if name == "Ant":
            entropies = {steps: entropy for steps, _, entropy in methods["HMepol"][0]["curve"]}
            target_statuses += [
                f"{entropies[steps]:.2f} at {steps / 1e6:g}M (≥ {target}: {format_verdict(entropies[steps] >= target)})"
                for steps, target in {1_500_000: 4.9, 4_000_000: 6.0}.items()
            ]
        if "PPO" in methods:
            entropy, duration = (np.median(get_final_values(methods["PPO"], column)) for column in (2, 1))
            ratio = np.median([find_convergence_time(run["curve"], entropy) for run in methods["HMepol"]]) / duration
            reached = f"reached in {ratio:.2f} of its time" if np.isfinite(ratio) else "not reached"
            target_statuses.append(f"PPO's final entropy is {reached} (≤ 0.5: {format_verdict(ratio <= 0.5)})")
        target_lines += [f"- {name}: {'; '.join(target_statuses)}."] if target_statuses else []
    column_count = 5 if "PPO" in methods else 4  # Durations are only meaningful relative to PPO's.
    text = format_table(
        ["task", "method", "score", "entropy", "seconds"][:column_count], [row[:column_count] for row in rows]
    )
    return "\n\n".join([text, "\n".join(target_lines)]).strip()


class StopWhenSolvedCallback(BaseCallback):
    def _on_step(self):
        returns = [episode["r"] for episode in self.model.ep_info_buffer]
        self.is_solved = len(returns) == 100 and np.mean(returns) >= -130
        return not self.is_solved


def count_steps_to_solve(initialization, seed):
    """Return the steps until the last 100 training episodes of MountainCar-v0 average −130, or None after 1M."""
    path = initialization if initialization == "TRPO" else get_explorer_path(initialization, seed)
    callback = StopWhenSolvedCallback()
    agent = make_agent(path, make_env_batch("MountainCar-v0", 16), seed).learn(1_000_000, callback)
    return agent.num_timesteps if callback.is_solved else None


def measure_hilltop():
    initializations = ["TRPO", "MountainCar", "MountainCar, x"]
    steps = iter(run_in_workers(count_steps_to_solve, list(product(initializations, SEEDS))))
    return {initialization: [next(steps) for _ in SEEDS] for initialization in initializations}


def report_hilltop(result):
    rows, scratch_steps = [], np.median([steps or 1e6 for steps in result["TRPO"]])
    for initialization, runs in result.items():
        ratio = np.median([steps or np.inf for steps in runs]) / scratch_steps
        steps_cell = ", ".join("over 1000" if steps is None else f"{steps / 1000:.0f}" for steps in runs)
        ratio_cell = "" if initialization == "TRPO" else f"at most {ratio:.2f}, {format_verdict(ratio <= 0.5)}"
        rows.append(
            ["scratch" if initialization == "TRPO" else f"the explorer of {initialization}", steps_cell, ratio_cell]
        )
    return format_table(["TRPO from", "thousand steps, by seed", "share of scratch (≤ 0.5)"], rows)


def measure_cores():
    def time_ant_training(n_workers):
        with closing(make_env_batch(partial(make_ant, StepTimer), 20, n_workers=n_workers)) as env:
            model, step, step_durations = TASKS["Ant"].make_explorer(0, env), env.step, []

            def step_with_timing(actions):
                start_time, result = time.perf_counter(), step(actions)
                step_durations.append(time.perf_counter() - start_time)
                return result

            env.step = step_with_timing
            duration = time_call(model.learn, 100_000)
            simulator_seconds = sum(env.get_attr("step_seconds")) / env.n_workers
            return {
                "workers": env.n_workers,
                "seconds": duration,
                "share": simulator_seconds / duration,
                "stepping": sum(step_durations) / duration,
            }

    def measure_single_env_fps():
        def measure_fps(model, step_count=10_000):
            # 10,000 steps are an explorer's default batch on Pendulum-v1. A smaller step_count shortens the batch.
            return model.learn(step_count).num_timesteps / time_call(model.learn, step_count)

        return {
            "HMepol, one instance": measure_fps(HMepol("MlpPolicy", gym.make("Pendulum-v1"))),
            "Mepol, one instance": measure_fps(Mepol("MlpPolicy", gym.make("Pendulum-v1"))),
            "stock PPO, one instance": measure_fps(PPO("MlpPolicy", gym.make("Pendulum-v1")), 2048),
            "HMepol, given the id": measure_fps(HMepol("MlpPolicy", "Pendulum-v1")),
        }

    # make_env_batch defaults to one process for a factory function, so n_workers is explicit.
    worker_counts = [1, *3 * [th.get_num_threads()]]
    return {
        "lone": [measure_single_env_fps() for _ in range(3)],
        "ant": [time_ant_training(n_workers) for n_workers in worker_counts],
    }


def report_cores(result):
    serial_run, *parallel_runs = result["ant"]
    simulator_percentages = [100 * run["share"] for run in parallel_runs]
    rows = [
        [name, format_median_range([fps_by_model[name] for fps_by_model in result["lone"]], 0)]
        for name in result["lone"][0]
    ]
    return (
        f"On Ant with {parallel_runs[0]['workers']} processes, the simulator takes "
        f"{format_median_range(simulator_percentages, 0)}% of each core's time (≥ 80%: "
        f"{format_verdict(np.median(simulator_percentages) >= 80)}), and the batch's `step` takes "
        f"{format_median_range([100 * run['stepping'] for run in parallel_runs], 0)}% of the wall time. 100,000 steps "
        f"take {format_median_range([run['seconds'] for run in parallel_runs], 1)} s, against "
        f"{serial_run['seconds']:.1f} s in one process.\n\n"
        + format_table(["Pendulum-v1", "steps per second, updates included"], rows)
    )


if __name__ == "__main__":
    measure_without_ppo = partial(measure_tasks, methods=("random", "HMepol"), checkpoint_fractions=())
    parts = {
        "classic": (partial(measure_tasks, [name for name in TARGETS if name != "MiniGrid"]), report_tasks),
        "hilltop": (measure_hilltop, report_hilltop),
        "minigrid": (partial(measure_tasks, ["MiniGrid"]), report_tasks),
        "ant": (partial(measure_tasks, ["Ant"], seeds=[0]), report_tasks),
        "endings": (partial(measure_without_ppo, ["CartPole", "Hopper", "MountainCar, no goal"]), report_tasks),
        "unseen": (partial(measure_without_ppo, ["Ant, defaults", *HELD_OUT_TASKS], seeds=[0]), report_tasks),
        "cores": (measure_cores, report_cores),
    }
    run_parts("user_env_results", parts, __doc__)
