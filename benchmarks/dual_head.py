"""Tercan & Anderson's experiments, and dual-head returns and speed. Writes docs/dual_head_results.md."""

import tempfile

import numpy as np
import torch as th
from scipy.stats import ttest_ind
from stable_baselines3 import DQN, TD3
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise

from benchmarks.charts import IMAGE_DIRECTORY
from benchmarks.harness import (
    format_median_range,
    format_table,
    format_verdict,
    load_config,
    load_entry,
    run_in_workers,
    run_parts,
    time_call,
)
from sb3_maxent import DualHeadDQN, DualHeadTD3, make_env_batch
from sb3_maxent.dual_head.extractor import PAPER_TRUNK
from sb3_maxent.plotting.curves import Curve, plot_curves
from sb3_maxent.zoo.registration import get_manager_class, register_with_zoo

SWING_UP_ID, EVALUATION_COUNT = "MaxEnt/SwingUp-v0", 10
ALGORITHMS = {"dual_head_dqn": DualHeadDQN, "dual_head_td3": DualHeadTD3}
# For each ablation: env_kwargs, the trunk's net_arch, and gradient_steps per four environment steps.
ABLATIONS = {
    "k = 1": ({"k": 1}, PAPER_TRUNK),
    "k = 25": ({"k": 25}, PAPER_TRUNK),
    "only the cart's velocity hidden": ({"observe": "no_cart_velocity"}, PAPER_TRUNK),
    "trunk 20-20-20-20": ({}, (20, 20, 20, 20)),
    "both of those, 4× the updates": ({"observe": "no_cart_velocity"}, (20, 20, 20, 20), 4),
}


def build_model(name, env_id, seed, env_kwargs=None, **overrides):
    env = make_env_batch(env_id, load_entry(name, env_id).get("n_envs", 1), **(env_kwargs or {}))
    return ALGORITHMS[name]("MlpPolicy", env, seed=seed, **(load_config(name, env_id) | overrides))


def measure_learning_curve(model, env_id, n_steps, env_kwargs=None, evaluation_count=EVALUATION_COUNT, n_episodes=20):
    """Mean returns of the greedy policy, at even intervals; the last is that of the final policy."""
    env, curve = make_env_batch(env_id, n_episodes, seed=10_000 + model.seed, **(env_kwargs or {})), []

    def evaluate(*_):
        if model.num_timesteps % (n_steps // evaluation_count) == 0 and model.num_timesteps < n_steps:
            curve.append(evaluate_policy(model, env, n_episodes)[0])
        return True

    model.learn(n_steps, evaluate)
    return [*curve, evaluate_policy(model, env, n_episodes)[0]]


def train_swing_up(schedule, seed, env_kwargs=None, trunk=PAPER_TRUNK, gradient_steps=1):
    overrides = {"schedule": schedule, "gradient_steps": gradient_steps, "policy_kwargs": {"net_arch": list(trunk)}}
    model = build_model("dual_head_dqn", SWING_UP_ID, seed, env_kwargs, **overrides)
    return measure_learning_curve(model, SWING_UP_ID, 100_000, env_kwargs)


def run_schedules(function, schedules, seeds, *arguments):
    curves = iter(run_in_workers(function, [(schedule, seed, *arguments) for schedule in schedules for seed in seeds]))
    return {schedule: [next(curves) for _ in seeds] for schedule in schedules}


def format_mean_difference(curves, baseline_curves, summarize):
    values, baseline_values = ([summarize(curve) for curve in group] for group in (curves, baseline_curves))
    low, high = ttest_ind(values, baseline_values, equal_var=False).confidence_interval()
    return f"{np.mean(values) - np.mean(baseline_values):+.1f}" + (
        "" if np.isnan(low) else f" ({low:+.1f} to {high:+.1f})"
    )


def get_final_return(curve):
    return curve[-1]


def plot_panels(name, panels, x_label="steps"):
    """:param panels: for each title and y label, the x values and each method's curves"""
    curves = {
        title: {method: [Curve(x, np.array(y)) for y in runs] for method, runs in methods.items()}
        for title, (x, methods) in panels.items()
    }
    plot_curves(curves, IMAGE_DIRECTORY / f"{name}.png", x_label)


EVALUATION_STEPS = np.linspace(10_000, 100_000, EVALUATION_COUNT)


def report_schedules(result):
    plot_panels("schedules", {("swing-up, both velocities hidden", "return"): (EVALUATION_STEPS, result)})
    rows = []
    for schedule, curves in result.items():
        final_returns = list(map(get_final_return, curves))
        differences = [
            format_mean_difference(curves, result["none"], summarize) for summarize in (get_final_return, np.mean)
        ]
        target = format_verdict(np.median(final_returns) >= 30)
        rows.append(
            [
                f"`{schedule}`",
                format_median_range(final_returns, 1),
                *(["", "", ""] if schedule == "none" else [target, *differences]),
            ]
        )
    return format_table(["schedule", "final return", "≥ 30", "gap to `none`, final", "gap, mean over training"], rows)


def measure_ablations():
    return {
        name: run_schedules(train_swing_up, ["dual", "none"], range(3), *ablation)
        for name, ablation in ABLATIONS.items()
    }


def report_ablations(result):
    plot_panels("cells", {(name, "return"): (EVALUATION_STEPS, curves) for name, curves in result.items()})
    rows = [
        [
            name,
            *(format_median_range(list(map(get_final_return, curves)), 1) for curves in ablation.values()),
            format_mean_difference(*ablation.values(), get_final_return),
        ]
        for name, ablation in result.items()
    ]
    return format_table(["change", "`dual`", "`none`", "gap"], rows)


def measure_reverse_transfer(seed):
    """Held-out prediction errors over 300 updates, from a TD-trained trunk and from a newly initialized one."""
    trained = build_model("dual_head_dqn", SWING_UP_ID, seed, schedule="none").learn(100_000)
    buffer, held_out_count, errors = trained.replay_buffer, 2000, {}
    held_out = buffer._get_samples(np.arange(buffer.pos - held_out_count, buffer.pos))
    buffer.pos -= held_out_count
    for initialization in ("Q-trained trunk", "new trunk"):
        model = build_model("dual_head_dqn", SWING_UP_ID, seed, schedule="pretrain", learning_rate=1e-3)
        weights = trained.policy.state_dict()
        initial_weights = {
            name: value for name, value in weights.items() if initialization != "new trunk" or "scaler" in name
        }
        model.policy.load_state_dict(initial_weights, strict=False)
        model.learn(0).replay_buffer = buffer
        errors[initialization] = []
        for _ in range(30):
            model.train(10, model.batch_size)
            with th.no_grad():
                errors[initialization].append(model._compute_prediction_loss(th.ones(1), *held_out[:3])[1].item())
    return errors


def report_reverse(result):
    curves = {initialization: [run[initialization] for run in result] for initialization in result[0]}
    rows = [
        [initialization, *(format_median_range([run[index] for run in runs], 3) for index in (2, 8, 29))]
        for initialization, runs in curves.items()
    ]
    return format_table(["held-out error after", "30 updates", "90", "300"], rows)


def train_with_zoo_config(schedule, seed, name, env_id):
    return measure_learning_curve(
        build_model(name, env_id, seed, schedule=schedule),
        env_id,
        load_entry(name, env_id)["n_timesteps"],
        evaluation_count=1,
        n_episodes=100,
    )


def train_with_zoo_manager(env_id, seed):
    """Train with the zoo manager, which applies the wrappers of the config entry."""
    register_with_zoo()
    with tempfile.TemporaryDirectory() as output_directory:
        entry = load_entry("dual_head_dqn", env_id)
        manager = get_manager_class("dual_head_dqn").from_entry(
            "dual_head_dqn", env_id, entry, output_directory, seed, eval_freq=-1, verbose=0
        )
        return [evaluate_policy(manager.train(), manager.create_envs(20, eval_env=True), 100)[0]]


def measure_classic():
    return {
        "Acrobot-v1": run_schedules(train_with_zoo_config, ["dual"], range(3), "dual_head_dqn", "Acrobot-v1"),
        "MountainCar-v0": {
            "dual": run_in_workers(train_with_zoo_manager, [("MountainCar-v0", seed) for seed in range(3)])
        },
        "Pendulum-v1": run_schedules(
            train_with_zoo_config, ["dual", "pretrain", "none"], range(3), "dual_head_td3", "Pendulum-v1"
        ),
    }


def report_classic(result):
    targets, rows = {"Acrobot-v1": -100, "Pendulum-v1": -200}, []
    for env_id, schedules in result.items():
        for schedule, curves in schedules.items():
            final_returns, target = list(map(get_final_return, curves)), targets.get(env_id)
            target_status = f"≥ {target}: {format_verdict(np.median(final_returns) >= target)}" if target else ""
            rows.append([env_id, f"`{schedule}`", format_median_range(final_returns, 0), target_status])
    return format_table(["task", "schedule", "return", "target"], rows)


def build_sb3_baseline(model, env):
    """SB3's algorithm, with the model's layer sizes, batch and update rates."""
    names = ["learning_rate", "batch_size", "learning_starts", "tau", "gamma", "seed"]
    settings = {name: getattr(model, name) for name in names} | {"policy_kwargs": {"net_arch": model.policy.net_arch}}
    settings["train_freq"] = model.train_freq.frequency
    if isinstance(model, TD3):
        size = env.action_space.shape
        return TD3("MlpPolicy", env, action_noise=NormalActionNoise(np.zeros(size), np.full(size, 0.1)), **settings)
    names = ["target_update_interval", "exploration_fraction", "exploration_final_eps"]
    return DQN("MlpPolicy", env, **settings, **{name: getattr(model, name) for name in names})


def train_locomotion(label, env_id):
    model = build_model("dual_head_td3", env_id, 0)
    model = build_sb3_baseline(model, model.env) if label == "stock TD3" else model
    return [label, *(f"{value:.0f}" for value in measure_learning_curve(model, env_id, 100_000, None, 4, 5))]


def make_locomotion_part(env_id):
    return (
        lambda: run_in_workers(train_locomotion, [("stock TD3", env_id), ("`dual`", env_id)]),
        lambda rows: format_table([f"{env_id}, seed 0", "25k steps", "50k", "75k", "100k"], rows),
    )


DEFAULT_TASKS = {
    "CartPole-v1": (DualHeadDQN, 20_000),
    "InvertedPendulum-v5": (DualHeadTD3, 10_000),
    "Reacher-v5": (DualHeadTD3, 10_000),
}


def train_with_defaults(label, seed, env_id):
    algorithm, n_steps = DEFAULT_TASKS[env_id]
    model = algorithm("MlpPolicy", env_id, seed=seed)
    return measure_learning_curve(
        build_sb3_baseline(model, model.env) if label == "stock" else model, env_id, n_steps, n_episodes=5
    )


def measure_defaults():
    return {env_id: run_schedules(train_with_defaults, ["ours", "stock"], range(3), env_id) for env_id in DEFAULT_TASKS}


def report_defaults(result):
    rows = [
        [
            f"{env_id}, {DEFAULT_TASKS[env_id][1]:,} steps",
            *(
                format_median_range(list(map(summarize, runs)), 1)
                for summarize in (get_final_return, np.mean)
                for runs in ablation.values()
            ),
        ]
        for env_id, ablation in result.items()
    ]
    return format_table(["", "ours, final", "stock, final", "ours, mean over training", "stock, mean"], rows)


SPEED_CASES = {
    "DQN, swing-up": (DualHeadDQN, SWING_UP_ID, {}),
    "DQN, Acrobot": (DualHeadDQN, "Acrobot-v1", {}),
    "DQN, swing-up, `action_input=True`": (DualHeadDQN, SWING_UP_ID, {"policy_kwargs": {"action_input": True}}),
    "TD3, Pendulum": (DualHeadTD3, "Pendulum-v1", {}),
    "TD3, 400-300, batch 256": (
        DualHeadTD3,
        "Pendulum-v1",
        {"policy_kwargs": {"net_arch": [400, 300]}, "batch_size": 256},
    ),
}


def measure_speed():
    result = {}
    for label, (algorithm, env_id, kwargs) in SPEED_CASES.items():
        models = [
            algorithm("MlpPolicy", env_id, schedule=s, learning_starts=100, seed=0, **kwargs) for s in ("none", "dual")
        ]
        models.insert(0, build_sb3_baseline(models[0], make_env_batch(env_id, 1)))
        n_steps = 60 if "batch_size" in kwargs else 300
        for model in models:
            model.learn(130)
        result[label] = [
            [n_steps / time_call(m.learn, n_steps, None, None, "", False) for m in models] for _ in range(5)
        ]
    return result


def report_speed(result):
    rows = []
    for label, repetitions in result.items():
        stock, none, dual = np.array(repetitions).T
        ratios = [format_median_range(rates / stock) for rates in (none, dual)]
        if "400" not in label:  # The targets are for the paper's network.
            ratios[0] += f", {format_verdict(np.median(none / stock) >= 2)}"
            ratios[1] += f", {format_verdict(np.median(dual / stock) >= 1)}"
        rows.append([label, f"{np.median(stock):.0f}", *ratios])
    return format_table(["", "stock, steps/s", "`none` ÷ stock (≥ 2)", "`dual` ÷ stock (≥ 1)"], rows)


PARTS = {
    "schedules": (lambda: run_schedules(train_swing_up, ["dual", "pretrain", "none"], range(10)), report_schedules),
    "cells": (measure_ablations, report_ablations),
    "reverse": (lambda: run_in_workers(measure_reverse_transfer, [(seed,) for seed in range(3)]), report_reverse),
    "returns": (measure_classic, report_classic),
    "dual_head_defaults": (measure_defaults, report_defaults),
    "cheetah": make_locomotion_part("HalfCheetah-v5"),
    "walker": make_locomotion_part("Walker2d-v5"),
    "update_speed": (measure_speed, report_speed),
}

if __name__ == "__main__":
    run_parts("dual_head_results", PARTS, __doc__)
