"""Time the command line against the Python API, and write it into docs/command_line.md."""

import contextlib
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import (
    format_median_range,
    format_table,
    format_verdict,
    load_config,
    load_entry,
    run_parts,
    time_call,
)
from sb3_maxent import HMepol, make_env_batch
from sb3_maxent.zoo.algorithms import ALGORITHMS
from sb3_maxent.zoo.cli import main

REPEAT_COUNT = 3
TIMESTEPS_BY_ENV = {"MaxEnt/GridSlope-v0": 1_000_000, "Pendulum-v1": 200_000, "Swimmer-v5": 100_000}
SWEEP = "{algorithms: [mepol, hmepol], envs: [MaxEnt/GridSlope-v0], seeds: 4, n_timesteps: 4e5}"


def time_python_process(*arguments):
    return time_call(lambda: subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL))


def measure_training():
    def train_with_api(env_id, steps):
        HMepol("MlpPolicy", env_id, seed=0).learn(steps).get_env().close()

    def train_with_zoo(env_id, steps):
        with contextlib.redirect_stdout(io.StringIO()):
            main(f"train --algo hmepol --env {env_id} -n {steps} --seed 0 --conf-file defaults.yml".split())

    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        Path("defaults.yml").write_text("default: {}")
        train_with_zoo("MaxEnt/GridSlope-v0", 1)  # Warm-up: imports and compilation.
        return {
            env_id: [
                [time_call(train, env_id, steps) for train in (train_with_zoo, train_with_api)]
                for _ in range(REPEAT_COUNT)
            ]
            for env_id, steps in TIMESTEPS_BY_ENV.items()
        }


def report_training(result):
    rows = []
    for env_id, times in result.items():
        zoo_times, api_times = np.transpose(times)
        ratios = (
            f"{format_median_range(zoo_times / api_times)}, {format_verdict(np.median(zoo_times / api_times) <= 1.3)}"
        )
        rows.append(
            [
                f"{env_id}, {TIMESTEPS_BY_ENV[env_id] // 1000}k",
                format_median_range(zoo_times, 1),
                format_median_range(api_times, 1),
                ratios,
            ]
        )
    return format_table(["HMepol on", "`train`, s", "`learn()`, s", "ratio (≤ 1.3)"], rows)


RUNS_BY_ALGORITHM = {
    "dual_head_dqn": ("MaxEnt/SwingUp-v0", 25_000),
    "dual_head_td3": ("Pendulum-v1", 3000),
    "snn_skills": ("MaxEnt/PointPlane-v0", 240_000),
}


def measure_families():
    def train_with_api(algo, env_id, steps):
        n_envs = load_entry(algo, env_id).get("n_envs")
        env = make_env_batch(env_id, n_envs) if n_envs else env_id
        ALGORITHMS[algo].load_class()("MlpPolicy", env, seed=0, **load_config(algo, env_id)).learn(steps)

    def train_with_zoo(algo, env_id, steps):
        with contextlib.redirect_stdout(io.StringIO()):
            main(f"train --algo {algo} --env {env_id} -n {steps} --seed 0".split())

    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        train_with_zoo("snn_skills", "MaxEnt/PointPlane-v0", 1)  # Warm-up: imports and compilation.
        return {
            algo: [
                [time_call(train, algo, *run) for train in (train_with_zoo, train_with_api)]
                for _ in range(REPEAT_COUNT)
            ]
            for algo, run in RUNS_BY_ALGORITHM.items()
        }


def report_families(result):
    rows = []
    for algo, times in result.items():
        (zoo_times, api_times), (env_id, steps) = np.transpose(times), RUNS_BY_ALGORITHM[algo]
        rows.append(
            [
                f"`{algo}`, {env_id}, {steps // 1000}k",
                format_median_range(zoo_times, 1),
                format_median_range(api_times, 1),
                format_median_range(zoo_times / api_times),
            ]
        )
    return format_table(["shipped entry", "`train`, s", "`learn()`, s", "ratio"], rows)


def measure_startup():
    commands = {
        "import sb3_contrib": ["-c", "import sb3_contrib"],
        "import sb3_maxent": ["-c", "import sb3_maxent"],
        "from sb3_maxent import *": ["-c", "from sb3_maxent import *"],
        "sb3-maxent --help": ["-m", "sb3_maxent", "--help"],
    }
    times = [[time_python_process(*arguments) for arguments in commands.values()] for _ in range(5)]
    return dict(zip(commands, np.transpose(times).tolist(), strict=True))


def report_startup(result):
    rows = []
    for command, times in result.items():
        ratio = np.median(times) / np.median(result["import sb3_contrib"])
        comparison = f"{ratio:.2f}, {format_verdict(ratio <= 1.2)}" if "sb3_maxent" in command else ""
        rows.append([f"`{command}`", format_median_range(times), comparison])
    return format_table(["in a new process", "seconds", "÷ sb3_contrib (≤ 1.2)"], rows)


def measure_sweep():
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        Path("sweep.yml").write_text(SWEEP)
        times = [
            [
                time_python_process("-m", "sb3_maxent", "sweep", "sweep.yml", "--workers", n, "-f", f"{n}_{repeat}")
                for n in "12"
            ]
            for repeat in range(REPEAT_COUNT)
        ]
        results = [json.loads(path.read_text()) for path in Path().glob("*/results.json")]
    return {"seconds": times, "identical": all(result == results[0] for result in results)}


def report_sweep(result):
    serial_times, parallel_times = np.transpose(result["seconds"])
    speedups = serial_times / parallel_times
    return (
        f"Eight runs of 400,000 steps take {format_median_range(serial_times, 0)} s on one worker and "
        f"{format_median_range(parallel_times, 0)} s on two, start-up included: {format_median_range(speedups)}× (≥ "
        f"1.7: {format_verdict(np.median(speedups) >= 1.7)}). Identical results: {format_verdict(result['identical'])}."
    )


if __name__ == "__main__":
    parts = {
        "zoo_training": (measure_training, report_training),
        "zoo_families": (measure_families, report_families),
        "start_up": (measure_startup, report_startup),
        "sweep": (measure_sweep, report_sweep),
    }
    run_parts("command_line", parts, __doc__)
