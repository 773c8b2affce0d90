"""Split learn() calls, shared cores and peak memory: python -m benchmarks.resources [PART ...]"""

import os
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np

from benchmarks.harness import get_peak_megabytes
from sb3_maxent import HMepol, evaluate_exploration

SEEDS = (0, 1, 2)
GRID_SLOPE = "MaxEnt/GridSlope-v0"


def measure_entropy(call_count, seed):
    model = HMepol("MlpPolicy", GRID_SLOPE, seed=seed)
    for _ in range(call_count):
        model.learn(1_200_000 // call_count, reset_num_timesteps=False)
    return evaluate_exploration(model, GRID_SLOPE, seed=seed).entropy


def time_taxi(step_count, seed):
    model, start_time = HMepol("MlpPolicy", "Taxi-v4", seed=seed), time.perf_counter()
    model.learn(step_count)
    return time.perf_counter() - start_time


def measure_peak_gigabytes(observation_size, seed):
    projection = np.random.default_rng(seed).normal(size=(2, observation_size)).astype(np.float32)
    space = gym.spaces.Box(-1, 1, (observation_size,))

    def make_env():
        return gym.wrappers.TransformObservation(
            gym.make(GRID_SLOPE, member=0), lambda x: np.sin(x @ projection), space
        )

    HMepol("MlpPolicy", make_env, seed=seed).learn(20_000)
    return get_peak_megabytes() * 2**20 / 1e9


def run_concurrently(calls, **variables):
    """Evaluate each of `calls`, an expression on this module's functions, in a process of its own."""
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"} | variables
    commands = [[sys.executable, "-c", f"from benchmarks.resources import *; print({call})"] for call in calls]
    processes = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for command in commands]
    return [round(float(process.communicate()[0]), 3) for process in processes]


def compare_calls(seed):
    return run_concurrently([f"measure_entropy({call_count}, {seed})" for call_count in (1, 30)])


def compare_sharing(seed):
    call = f"time_taxi(100_000, {seed})"
    return run_concurrently([call], OMP_NUM_THREADS="1") + run_concurrently([call] * 2)


PARTS = {
    "calls": ("entropy after one call, and after 30", compare_calls),
    "sharing": ("seconds alone on one thread, and for two default runs at once", compare_sharing),
    "memory": ("peak GB with 3,760 entries", lambda seed: run_concurrently([f"measure_peak_gigabytes(3760, {seed})"])),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        description, measure = PARTS[name]
        print(f"{description}:", *map(measure, SEEDS), flush=True)
