"""Pre-training's speed and memory, each as a ratio within one run, on all cores."""

import time
from itertools import pairwise

import numpy as np
import torch as th
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule

from benchmarks.harness import (
    format_median_range,
    format_table,
    format_verdict,
    get_peak_megabytes,
    load_config,
    run_in_new_process,
    time_call,
)
from benchmarks.knn_reward import KnnRewardCallback
from sb3_maxent import AlphaMepol, HMepol, Mepol, evaluate_exploration, make_env_batch

GRID_SLOPE_ID, FOUR_ROOMS_ID = "MaxEnt/GridSlope-v0", "MaxEnt/FourRooms-v0"
FOUR_ROOMS_EVALUATION_KWARGS = {"group_size": 20, "k": 50, "n_groups": 10}


class StopAtEntropyCallback(BaseCallback):
    """Stop at ``target_entropy``. Evaluation is untimed, and runs only once training entropy is within ``margin``."""

    def __init__(self, env_id, target_entropy, margin, **evaluation_kwargs):
        super().__init__()
        self.env_id, self.target_entropy, self.margin = env_id, target_entropy, margin
        self.evaluation_kwargs = evaluation_kwargs
        self.start_time, self.is_near_target = time.perf_counter(), False
        self.result = {"reached": False}

    def _on_rollout_end(self):
        self.is_near_target = self.logger.name_to_value["entropy/mean"] > self.target_entropy - self.margin

    def _on_rollout_start(self):
        now = time.perf_counter()
        self.result.update(seconds=now - self.start_time, steps=self.model.num_timesteps)
        if self.is_near_target:
            self.result["entropy"] = evaluate_exploration(
                self.model, self.env_id, seed=0, **self.evaluation_kwargs
            ).entropy
            self.result["reached"] = self.result["entropy"] >= self.target_entropy
            self.start_time += time.perf_counter() - now

    def _on_step(self):
        return not self.result["reached"]


def time_hmepol_to_target(seed, max_steps=1_000_000):
    callback = StopAtEntropyCallback(GRID_SLOPE_ID, 0.9, margin=0.2)
    HMepol("MlpPolicy", GRID_SLOPE_ID, seed=seed).learn(max_steps, callback, log_interval=None)
    return callback.result


def time_recurrent_ppo_to_target(seed, max_steps=1_000_000):
    callback, env = StopAtEntropyCallback(GRID_SLOPE_ID, 0.9, margin=0.2), make_env_batch(GRID_SLOPE_ID, 50)
    reward_callback = KnnRewardCallback(env, k=8, group_size=5)
    model = RecurrentPPO(
        "MlpLstmPolicy", env, LinearSchedule(4e-3, 0.0, 1.0), n_steps=400, batch_size=2500, n_epochs=2, gamma=0.95,
        gae_lambda=0.9, max_grad_norm=0.5, policy_kwargs={"lstm_hidden_size": 32, "net_arch": [64, 64]}, seed=seed,
    )  # fmt: skip
    model.learn(max_steps, [reward_callback, callback], log_interval=None)
    return callback.result


def measure_time_to_target():
    for time_to_target in (
        time_hmepol_to_target,
        time_recurrent_ppo_to_target,
    ):  # Warm-up: lazy imports and compilation.
        time_to_target(0, max_steps=1)
    return {
        "ours": [time_hmepol_to_target(seed) for seed in range(5)],
        "rival": [time_recurrent_ppo_to_target(seed) for seed in range(2)],
        "million": [
            time_call(lambda seed: HMepol("MlpPolicy", GRID_SLOPE_ID, seed=seed).learn(1_000_000), seed)
            for seed in range(2)
        ],
    }


def report_time_to_target(result):
    times = {name: [run["seconds"] for run in result[name]] for name in ("ours", "rival")}
    rows = [
        [
            label,
            f"{sum(run['reached'] for run in result[name])} of {len(result[name])}",
            format_median_range(times[name], 1),
            format_median_range([run["steps"] / 1000 for run in result[name]], 0),
        ]
        for name, label in {"ours": "HMepol, defaults", "rival": "RecurrentPPO with the k-NN reward"}.items()
    ]
    ratio = np.median(times["rival"]) / np.median(times["ours"])
    return (
        format_table(["to 0.9 on GridSlope", "seeds that got there", "seconds", "thousand steps"], rows)
        + f"\n\nHMepol is **{ratio:.0f}× sooner** (target 50×: {format_verdict(ratio >= 50)}). "
        + f"A million steps take {format_median_range(result['million'], 1)} s."
    )


def time_matrix_products(row_count, widths, gradient_step_count):
    """Return the seconds for all steps' forward and backward products: the minimum of full-batch and blocked."""

    def run_gradient_step(layers, block_count):
        for _ in range(block_count):
            for layer_index, (inputs, weights, outputs, weight_gradients) in enumerate(layers):
                th.mm(inputs, weights, out=outputs)
                th.mm(inputs.T, outputs, out=weight_gradients)
                if layer_index:
                    th.mm(outputs, weights.T, out=input_gradients[: len(inputs)])

    times, input_gradients = [], th.empty(row_count, widths[1])
    for block_size in (row_count, 2000):
        layers = [
            (
                th.randn(block_size, fan_in),
                th.randn(fan_in, fan_out),
                th.empty(block_size, fan_out),
                th.empty(fan_in, fan_out),
            )
            for fan_in, fan_out in pairwise(widths)
        ]
        times.append(np.median([time_call(run_gradient_step, layers, row_count // block_size) for _ in range(5)]))
    return min(times) * gradient_step_count


def time_importance_epoch(algorithm, env_id):
    config = load_config(f"published/{algorithm.__name__.lower()}", env_id)
    model = algorithm("MlpPolicy", env_id, seed=0, **config).learn(1)  # With n_trajectories set, this is a full batch.
    epoch_seconds = time_call(lambda: model.learn(1, log_interval=None))
    peak_memory, gradient_step_count = get_peak_megabytes(), model.logger.name_to_value["train/gradient_steps"]
    product_seconds = time_matrix_products(model.num_timesteps, [2, 300, 300, 4], gradient_step_count)
    return {
        "env": env_id,
        "epoch": epoch_seconds,
        "products": product_seconds,
        "steps": gradient_step_count,
        "megabytes": peak_memory,
    }


def measure_importance():
    return [
        run_in_new_process(time_importance_epoch, *case)
        for case in ((Mepol, FOUR_ROOMS_ID), (AlphaMepol, GRID_SLOPE_ID))
    ]


def report_importance(result):
    rows = [
        [
            run["env"],
            run["steps"],
            f"{run['epoch']:.1f}",
            f"{run['products']:.1f}",
            f"{(ratio := run['epoch'] / run['products']):.2f}, {format_verdict(ratio <= 1.5)}",
            f"{run['megabytes']:.0f}",
        ]
        for run in result
    ]
    return format_table(
        ["published settings", "Adam steps", "epoch, s", "its products, s", "ratio (≤ 1.5)", "peak MB"], rows
    )


def measure_published():
    callback = StopAtEntropyCallback(FOUR_ROOMS_ID, 4.3, margin=0.05, **FOUR_ROOMS_EVALUATION_KWARGS)
    model = Mepol("MlpPolicy", FOUR_ROOMS_ID, seed=0, **load_config("published/mepol", FOUR_ROOMS_ID))
    model.learn(4_800_000, callback, log_interval=None)
    return callback.result


def report_published(result):
    return (
        f"At the published settings, FourRooms is at {result.get('entropy', np.nan):.2f} after "
        f"{result['steps'] // 24_000} of the 200 epochs (seed 0; target 4.3: {format_verdict(result['reached'])})."
    )


class CollectionTimerCallback(BaseCallback):
    def _on_rollout_start(self):
        self.start_time = time.perf_counter()

    def _on_step(self):
        self.elapsed_seconds = time.perf_counter() - self.start_time
        return True


def measure_collection_ratios(algorithm, env_id):
    env, timer = make_vec_env(env_id, 50, seed=0), CollectionTimerCallback()
    model = algorithm("MlpPolicy", env, n_trajectories=50, trajectory_length=200, seed=0).learn(1)
    actions = [np.array([env.action_space.sample() for _ in range(50)]) for _ in range(200)]
    ratios = []
    for _ in range(7):
        model.learn(1, timer)
        ratios.append(timer.elapsed_seconds / time_call(lambda: [env.reset(), *map(env.step, actions)]))
    return ratios


def time_batch(n_trajectories):
    HMepol("MlpPolicy", GRID_SLOPE_ID, seed=0).learn(1)
    model = HMepol("MlpPolicy", GRID_SLOPE_ID, n_trajectories=n_trajectories, seed=0).learn(1)
    return {"seconds": np.median([time_call(model.learn, 1) for _ in range(3)]), "megabytes": get_peak_megabytes()}


def measure_overheads():
    env_ids = ("Acrobot-v1", "Pendulum-v1", "CartPole-v1", "MountainCarContinuous-v0")
    return {
        "collection": {
            f"{algorithm.__name__} on {env_id}": measure_collection_ratios(algorithm, env_id)
            for algorithm in (HMepol, Mepol)
            for env_id in env_ids
        },
        "batches": [run_in_new_process(time_batch, n_trajectories) for n_trajectories in (50, 500)],
    }


def report_overheads(result):
    rows = [
        [
            f"collection ÷ stepping alone, {case}",
            format_median_range(ratios),
            f"≤ 1.3, {format_verdict(np.median(ratios) <= 1.3)}",
        ]
        for case, ratios in result["collection"].items()
    ]
    small_batch, large_batch = result["batches"]
    for key, label, limit in (("seconds", "time", 12), ("megabytes", "peak memory", 10)):
        ratio = large_batch[key] / small_batch[key]
        ratio_cell = f"{ratio:.1f} ({large_batch[key]:.4g} ÷ {small_batch[key]:.4g} {key})"
        rows.append(
            [
                f"HMepol, an epoch's {label}, 500 ÷ 50 trajectories",
                ratio_cell,
                f"≤ {limit}, {format_verdict(ratio <= limit)}",
            ]
        )
    return format_table(["", "ratio", "target"], rows)


PARTS = {
    "race": (measure_time_to_target, report_time_to_target),
    "overheads": (measure_overheads, report_overheads),
    "importance": (measure_importance, report_importance),
    "published": (measure_published, report_published),
}
