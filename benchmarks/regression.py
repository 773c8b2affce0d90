"""
Compare this checkout with another version: python -m benchmarks.regression OTHER_PYTHON [WORKLOAD ...]

OTHER_PYTHON is the interpreter of an environment that has the other version installed. The versions take turns, each
run in a new process, and use only public names. Nothing else should be running.
"""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

SEEDS = (0, 1, 2)
GRID_SLOPE = "MaxEnt/GridSlope-v0"


def time_learning(make_model, step_count):
    """Return the trained model and its steps per second. A short first run loads and compiles the code."""
    make_model().learn(min(step_count // 10, 2500))
    model, start_time = make_model(), time.perf_counter()
    model.learn(step_count)
    return model, model.num_timesteps / (time.perf_counter() - start_time)


def run_explorer(env_id, step_count, seed, make_training_env=None, **kwargs):
    from sb3_maxent import HMepol, evaluate_exploration

    arguments = {"group_size": 5, **kwargs}  # Selects the group reward, which every version has.

    def make_model():
        return HMepol("MlpPolicy", make_training_env(seed) if make_training_env else env_id, seed=seed, **arguments)

    model, speed = time_learning(make_model, step_count)
    return evaluate_exploration(model, env_id, 4 if env_id == "Ant-v5" else 20, seed=seed).entropy, speed


def run_finetuning(seed):
    from sb3_contrib import TRPO

    from sb3_maxent import HMepol, make_env_batch, warm_start

    explorer = HMepol("MlpPolicy", GRID_SLOPE, seed=seed).learn(400_000)
    make_task = partial(make_env_batch, GRID_SLOPE, 16, member=1, goal=(0.6, -0.6))
    model, speed = time_learning(lambda: warm_start(TRPO, explorer, make_task(), seed=seed), 100_000)
    return np.mean([episode["r"] for episode in model.ep_info_buffer]), speed


def run_dual_head(class_name, env_id, step_count, seed):
    from stable_baselines3.common.evaluation import evaluate_policy

    import sb3_maxent

    model, speed = time_learning(partial(getattr(sb3_maxent, class_name), "MlpPolicy", env_id, seed=seed), step_count)
    return evaluate_policy(model, sb3_maxent.make_env_batch(env_id, 20, seed), 20)[0], speed


def run_skills(seed):
    from sb3_maxent import SnnSkills, evaluate_skills

    model, speed = time_learning(partial(SnnSkills, "MlpPolicy", "MaxEnt/PointPlane-v0", seed=seed), 240_000)
    return evaluate_skills(model, "MaxEnt/PointPlane-v0", seed=seed).mutual_information, speed


def make_pool(env_id, env_count, seed):
    import envpool

    return envpool.make_gymnasium(env_id, num_envs=env_count, seed=seed)


WORKLOADS = {
    "GridSlope": partial(run_explorer, GRID_SLOPE, 1_000_000),
    "finetuning": run_finetuning,
    "MultiGrid": partial(run_explorer, "MaxEnt/MultiGrid-v0", 1_000_000),
    "Corridor": partial(run_explorer, "MaxEnt/Corridor-v0", 500_000),
    "FourRooms": partial(run_explorer, "MaxEnt/FourRooms-v0", 500_000),
    "Pendulum": partial(run_explorer, "Pendulum-v1", 200_000),
    "Ant": partial(run_explorer, "Ant-v5", 100_000, entropy_features=["info:x_position", "info:y_position"]),
    "DQN": partial(run_dual_head, "DualHeadDQN", "Acrobot-v1", 50_000),
    "TD3": partial(run_dual_head, "DualHeadTD3", "Pendulum-v1", 6000),
    "skills": run_skills,
}
# The other version runs Gymnasium's implementation of these, with as many environments.
for pool_id, pool_size in {"MountainCar-v0": 50, "Acrobot-v1": 40}.items():
    WORKLOADS[pool_id] = partial(run_explorer, pool_id, 200_000)
    WORKLOADS[f"EnvPool/{pool_id}"] = partial(
        WORKLOADS[pool_id], make_training_env=partial(make_pool, pool_id, pool_size)
    )


def run_in_process(python, name, seed):
    # -P keeps this directory off the module search path, and the working directory is outside the checkout.
    with tempfile.TemporaryDirectory() as directory:
        command = [python, "-P", str(Path(__file__).resolve()), "--run", name, str(seed)]
        result = subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(result.stdout.splitlines()[-1])


def compare_versions(other_python, names):
    from benchmarks.harness import format_median_range, format_table

    rows = []
    for name in names:
        results = [
            [
                run_in_process(sys.executable, name, seed),
                run_in_process(other_python, name.removeprefix("EnvPool/"), seed),
            ]
            for seed in SEEDS
        ]
        (scores, speeds), (other_scores, other_speeds) = np.transpose(results, (1, 2, 0))
        rows.append(
            [
                name,
                format_median_range(scores, 3),
                format_median_range(other_scores, 3),
                format_median_range(speeds, 0),
                format_median_range(speeds / other_speeds),
            ]
        )
        print(*rows[-1], sep=" | ", file=sys.stderr)
    print(format_table(["workload", "score", "other's score", "steps per second", "÷ other's"], rows))


if __name__ == "__main__":
    if sys.argv[1] == "--run":
        print(json.dumps([float(value) for value in WORKLOADS[sys.argv[2]](seed=int(sys.argv[3]))]))
    else:
        compare_versions(str(Path(sys.argv[1]).absolute()), sys.argv[2:] or WORKLOADS)
