"""Florensa, Duan & Abbeel's experiments, with HMepol as a baseline. Writes docs/skills_results.md."""

import time
from itertools import combinations, product
from pkgutil import resolve_name

import numpy as np
from gymnasium import spaces
from sb3_contrib import TRPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnvWrapper

from benchmarks.charts import IMAGE_DIRECTORY
from benchmarks.harness import (
    RUN_DIRECTORY,
    format_median_range,
    format_table,
    format_verdict,
    load_config,
    load_entry,
    run_in_workers,
    run_parts,
    time_call,
)
from sb3_maxent import Hierarchy, HMepol, SkillWrapper, SnnSkills, evaluate_skills, make_env_batch, warm_start
from sb3_maxent.plotting.curves import format_mean_with_interval
from sb3_maxent.plotting.figures import make_panels, save_figure
from sb3_maxent.plotting.skills import plot_skill_trajectories

MAZES, N_SKILLS = [f"Maze{number}" for number in range(4)], 6


def format_env_id(robot, task):
    return f"MaxEnt/{robot}{task}-v0"


def train_skills(robot, seed, **overrides):
    plane_id = format_env_id(robot, "Plane")
    model = SnnSkills("MlpPolicy", plane_id, seed=seed, **(load_config("snn_skills", plane_id) | overrides))
    return model.learn(load_entry("snn_skills", plane_id)["n_timesteps"])


def make_skill_env(robot, task, skills, n_envs, seed):
    [wrapper] = load_entry("manager/trpo", format_env_id(robot, task))["vec_env_wrapper"]
    return SkillWrapper(
        make_env_batch(format_env_id(robot, task), n_envs, seed),
        skills,
        wrapper["sb3_maxent.SkillWrapper"]["switch_time"],
    )


def make_manager(robot, task, env, seed):
    config = load_config("manager/trpo", format_env_id(robot, task))
    policy = config.pop("policy", None)
    return TRPO(resolve_name(policy) if policy else "MlpPolicy", env, seed=seed, **config)


def train_manager(robot, task, skills, seed, callback=None):
    entry = load_entry("manager/trpo", format_env_id(robot, task))
    env = make_skill_env(robot, task, skills, entry["n_envs"], seed)
    return make_manager(robot, task, env, seed).learn(entry["n_timesteps"], callback)


class RandomManager:
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def predict(self, observations, **_):
        return self.generator.integers(N_SKILLS, size=len(observations)), None


def evaluate_returns(model, env):
    """Run one episode per environment and list the returns, with sampled actions."""
    return evaluate_policy(model, env, env.num_envs, deterministic=False, return_episode_rewards=True)[0]


VARIANTS = {
    f"{integration}, {'bonus' if has_bonus else 'no bonus'}": {
        "integration": integration,
        **({} if has_bonus else {"mi_weight": 0}),
    }
    for integration, has_bonus in product(("bilinear", "concat"), (1, 0))
}


def evaluate_variant(name, seed):
    result = evaluate_skills(
        train_skills("Point", seed, **VARIANTS[name]), format_env_id("Point", "Plane"), 200, 1, seed=10_000 + seed
    )
    return [result.mutual_information, result.tracks[:, :6, 9::10].round(1).tolist() if seed == 0 else None]


def measure_integration():
    return {name: run_in_workers(evaluate_variant, [(name, seed) for seed in range(5)]) for name in VARIANTS}


def report_integration(result):
    figure, all_axes = make_panels(len(result), (2.6, 2.8))
    for axes, (name, runs) in zip(all_axes, result.items(), strict=True):
        plot_skill_trajectories(axes, np.array(runs[0][1]))
        axes.set(title=name, xlim=(-21, 21), ylim=(-21, 21), adjustable="box")
    save_figure(figure, IMAGE_DIRECTORY / "skills.png")
    scores_by_variant = {name: [run[0] for run in runs] for name, runs in result.items()}
    rows = [
        [
            name,
            format_median_range(scores),
            f"≥ 1.4: {format_verdict(np.median(scores) >= 1.4)}" if name == "bilinear, bonus" else "",
        ]
        for name, scores in scores_by_variant.items()
    ]
    return format_table(["", "held-out mutual information, of 1.79", ""], rows)


DEFAULT_TASKS = ["Pendulum-v1", "CartPole-v1", "Acrobot-v1", "Reacher-v5"]


def evaluate_default_skills(env_id, mi_weight, seed):
    skills = SnnSkills("MlpPolicy", env_id, mi_weight=mi_weight, seed=seed).learn(240_000)
    return evaluate_skills(skills, env_id, 100, seed=10_000 + seed).mutual_information


def measure_defaults():
    values = run_in_workers(evaluate_default_skills, list(product(DEFAULT_TASKS, (None, 0.1), range(3))))
    return dict(zip(DEFAULT_TASKS, np.reshape(values, (-1, 2, 3)).tolist(), strict=True))


def report_defaults(result):
    return format_table(
        ["", "default", "`mi_weight=0.1`"], [[name, *map(format_median_range, runs)] for name, runs in result.items()]
    )


def count_visited_cells(robot, skills, switch_time, n_steps, n_episodes):
    """Count the unit cells visited over all episodes, under random skills or (``skills=None``) Gaussian actions."""
    env = make_env_batch(format_env_id(robot, "Plane"), n_episodes, 0, max_episode_steps=n_steps)
    generator, cells = np.random.default_rng(0), set()
    env = env if skills is None else SkillWrapper(env, skills, 1)
    env.reset()
    for step in range(n_steps):
        if skills is None:
            actions = generator.standard_normal((n_episodes, 2))
        elif step % switch_time == 0:
            actions = generator.integers(N_SKILLS, size=n_episodes)
        cells |= set(map(tuple, np.ceil([info["position"] for info in env.step(actions)[3]]).tolist()))
    return len(cells)


def measure_point_coverage(seed):
    return [count_visited_cells("Point", skills, 20, 1000, 100) for skills in (train_skills("Point", seed), None)]


def report_coverage(result):
    skill_cell_count, noise_cell_count = np.transpose(result)
    return (
        f"A random manager visits {format_median_range(skill_cell_count, 0)} cells, and Gaussian noise "
        f"{noise_cell_count[0]}: {format_median_range(skill_cell_count / noise_cell_count, 1)}×."
    )


def evaluate_point_model(model, task, seed, wrap=lambda env: env):
    return np.mean(evaluate_returns(model, wrap(make_env_batch(format_env_id("Point", task), 400, 10_000 + seed))))


def measure_hierarchy(seed):
    """Return each task's score, and the CPU seconds of skill and manager training combined."""
    start_time = time.process_time()
    skills, outcomes = train_skills("Point", seed), {}
    pretraining_seconds = time.process_time() - start_time
    for task in [*MAZES, "Gather"]:
        start_time = time.process_time()
        manager = train_manager("Point", task, skills, seed)
        elapsed = pretraining_seconds + time.process_time() - start_time
        outcomes[task] = [evaluate_point_model(Hierarchy(manager), task, seed), elapsed]
    return outcomes


# The hierarchy's total environment steps, for skill and manager training combined.
GATHER_STEPS, MAZE_STEPS = 1_740_000, 5_240_000


class SixthPowerWrapper(VecEnvWrapper):
    """Append the sensor readings' sixth powers to the point robot's observations, as ``ManagerPolicy`` does."""

    def __init__(self, venv):
        super().__init__(venv, spaces.Box(-np.inf, np.inf, (2 * venv.observation_space.shape[0] - 4,), np.float32))

    @staticmethod
    def append_powers(observations):
        return np.concatenate([observations, observations[..., 4:] ** 6], axis=-1)

    def reset(self):
        return self.append_powers(self.venv.reset())

    def step_wait(self):
        observations, rewards, dones, infos = self.venv.step_wait()
        for env_index in dones.nonzero()[0]:
            infos[env_index]["terminal_observation"] = self.append_powers(infos[env_index]["terminal_observation"])
        return self.append_powers(observations), rewards, dones, infos


def measure_baseline(method, task, seed):
    start_time, env_id = time.process_time(), format_env_id("Point", task)
    wrap = SixthPowerWrapper if "powers" in method else lambda env: env
    if method == "six separate policies":
        plane_id, seeds = format_env_id("Point", "Plane"), range(N_SKILLS * seed, N_SKILLS * (seed + 1))
        skills = [SnnSkills("MlpPolicy", plane_id, n_skills=1, seed=skill_seed).learn(40_000) for skill_seed in seeds]
        model = Hierarchy(train_manager("Point", task, skills, seed))
    elif method.startswith("flat TRPO"):
        # With n_skills=1 and mi_weight=0, SnnSkills is a faster equivalent of TRPO.
        training_env = wrap(make_env_batch(env_id, 30, speed_weight=0.05))
        model = SnnSkills(
            "MlpPolicy", training_env, n_skills=1, proxy_reward="env", mi_weight=0, target_kl=0.03, seed=seed
        ).learn(GATHER_STEPS if task == "Gather" else MAZE_STEPS)
    else:
        explorer = HMepol("MlpPolicy", env_id, entropy_features="info:position", seed=seed).learn(1_000_000)
        model = warm_start(TRPO, explorer, make_env_batch(env_id, 32), n_steps=256, seed=seed).learn(740_000)
    elapsed = time.process_time() - start_time
    return [evaluate_point_model(model, task, seed, wrap), elapsed]


def measure_baselines():
    cases = [
        *product(["six separate policies", "flat TRPO"], [*MAZES, "Gather"]),
        ("flat TRPO, with sixth powers", "Gather"),
        *product(["HMepol, fine-tuned"], MAZES),
    ]
    seeds = {case: range(5 if "Gather" in case else 3) for case in cases}
    jobs = [(*case, seed) for case in cases for seed in seeds[case]]
    outcomes, result = iter(run_in_workers(measure_baseline, jobs)), {}
    for method, task in cases:
        result.setdefault(method, {})[task] = [next(outcomes) for _ in seeds[method, task]]
    return result


def format_score_table(result):
    tasks = [*MAZES, "Gather"]
    rows = [
        [
            method,
            *(
                format_median_range(np.array(runs_by_task[task])[:, 0]) if task in runs_by_task else ""
                for task in tasks
            ),
            *(
                format_median_range(np.array(runs_by_task[task])[:, 1], 0) if task in runs_by_task else ""
                for task in ("Maze0", "Gather")
            ),
        ]
        for method, runs_by_task in result.items()
    ]
    return format_table(["", *tasks, "seconds, Maze0", "seconds, Gather"], rows)


def report_hierarchy(runs):
    runs_by_task = {task: [run[task] for run in runs] for task in runs[0]}
    min_maze_score, max_maze_seconds = (
        min(np.median(runs_by_task[task], axis=0)[0] for task in MAZES),
        max(np.median(runs_by_task[task], axis=0)[1] for task in MAZES),
    )
    return (
        f"{format_score_table({'SNN skills': runs_by_task})}\n\nEvery maze ≥ 0.9: "
        f"{format_verdict(min_maze_score >= 0.9)}. Both stages within two minutes: "
        f"{format_verdict(max_maze_seconds <= 120)}."
    )


def load_or_train_swimmer_skills():
    """The skills are cached on disk, so that all Swimmer benchmarks use the same ones."""
    path = RUN_DIRECTORY / "swimmer_skills.zip"
    if not path.exists():
        train_skills("Swimmer", 0).save(path)
    return SnnSkills.load(path)


def measure_swimmer():
    skills = load_or_train_swimmer_skills()
    result = evaluate_skills(skills, format_env_id("Swimmer", "Plane"), 20, 1, seed=10_000)
    cell_counts = [count_visited_cells("Swimmer", skills_or_none, 250, 5000, 20) for skills_or_none in (skills, None)]
    return {
        "steps": skills.num_timesteps,
        "ends": result.ends.tolist(),
        "tracks": result.tracks[:, :8, 4::10].round(2).tolist(),
        "cells": cell_counts,
    }


def report_swimmer(result):
    figure, [axes] = make_panels(1, (3.4, 3.4))
    plot_skill_trajectories(axes, np.array(result["tracks"]))
    save_figure(figure, IMAGE_DIRECTORY / "swimmer_skills.png")
    endpoints, (skill_cell_count, noise_cell_count) = np.array(result["ends"]), result["cells"]
    angles, distances = np.degrees(np.arctan2(endpoints[:, 1], endpoints[:, 0])), np.hypot(*endpoints.T)
    # Skills with a displacement below 1 have no meaningful direction, and are excluded.
    groups = (group for size in range(1, N_SKILLS + 1) for group in combinations(angles[distances >= 1], size))
    separated_groups = (
        group for group in groups if all(abs((a - b + 180) % 360 - 180) > 60 for a, b in combinations(group, 2))
    )
    separated_count = max(map(len, separated_groups), default=0)
    endpoint_text = ", ".join(
        f"{angle:.0f}° ({distance:.1f})" for angle, distance in sorted(zip(angles, distances, strict=True))
    )
    return (
        f"After {result['steps'] / 1e6:.0f}M steps, the skills end at these bearings (and distances): {endpoint_text}. "
        f"Of those that travel at least 1, {separated_count} lie more than 60° apart (≥ 3: "
        f"{format_verdict(separated_count >= 3)}). A random manager visits {skill_cell_count} cells, and Gaussian "
        f"noise {noise_cell_count}: {skill_cell_count / noise_cell_count:.0f}× (≥ 5: "
        f"{format_verdict(skill_cell_count >= 5 * noise_cell_count)})."
    )


def measure_swimmer_task(task, minutes):
    skills, deadline = load_or_train_swimmer_skills(), time.process_time() + 60 * minutes
    manager = train_manager("Swimmer", task, skills, 0, lambda *_: time.process_time() < deadline)
    trained_returns, random_returns = (
        evaluate_returns(model, make_skill_env("Swimmer", task, skills, 50, 10_000))
        for model in (manager, RandomManager())
    )
    return {
        "steps": manager.num_timesteps * manager.env.controller.switch_time,
        "trained": trained_returns,
        "random": random_returns,
    }


def report_swimmer_task(result):
    trained_returns, random_returns = (format_mean_with_interval(result[name]) for name in ("trained", "random"))
    return (
        f"After {result['steps'] / 1e6:.0f}M of the Swimmer's steps, the manager scores {trained_returns}, and a "
        f"random one {random_returns}."
    )


def measure_speed():
    result = {"pretraining": {}, "simulator": []}
    for env_id, n_envs, n_steps in (
        ("MaxEnt/PointPlane-v0", 60, 200),
        ("Pendulum-v1", 1, 2048),
        ("Swimmer-v5", 8, 500),
    ):
        models = [
            algorithm(
                "MlpPolicy",
                make_env_batch(env_id, n_envs),
                n_steps=n_steps,
                batch_size=n_envs * n_steps // 16,
                n_critic_updates=2,
                cg_max_steps=10,
            ).learn(1)
            for algorithm in (TRPO, SnnSkills)
        ]
        result["pretraining"][f"{env_id}, {n_envs}"] = [
            [time_call(model.learn, 1) for model in models] for _ in range(5)
        ]
    batch, simulator_durations = make_env_batch(format_env_id("Swimmer", "Gather"), 40), []
    simulate_substeps = batch.arena.bodies.simulate_substeps

    def simulate_with_timing(*arguments):
        start_time, states = time.perf_counter(), simulate_substeps(*arguments)
        simulator_durations.append(time.perf_counter() - start_time)
        return states

    batch.arena.bodies.simulate_substeps = simulate_with_timing
    manager = make_manager("Swimmer", "Gather", SkillWrapper(batch, load_or_train_swimmer_skills(), 100), 0)
    for _ in range(3):
        simulator_durations.clear()
        elapsed = time_call(manager.learn, 1)
        result["simulator"].append([sum(simulator_durations) / elapsed, 100 * manager.num_timesteps / elapsed])
    return result


def report_speed(result):
    ratios = {name: np.divide(*np.transpose(repetitions)) for name, repetitions in result["pretraining"].items()}
    rows = [
        [name, f"{format_median_range(values, 1)}, {format_verdict(np.median(values) >= 0.9)}"]
        for name, values in ratios.items()
    ]
    simulator_fractions, fps_values = np.transpose(result["simulator"])
    return (
        format_table(["environment, copies", "`SnnSkills` ÷ stock TRPO, steps/s (≥ 0.9)"], rows)
        + "\n\nWhile a manager trains on SwimmerGather, MuJoCo takes "
        f"{format_median_range(100 * simulator_fractions, 0)}% of the wall time (≥ 80: "
        f"{format_verdict(np.median(simulator_fractions) >= 0.8)}), at {format_median_range(fps_values, 0)} steps a "
        "second."
    )


def wrap_single_threaded(function, *arguments):
    """Return a callable that runs ``function`` in a single-threaded worker, so that CPU time is that of one core."""
    return lambda: run_in_workers(function, [arguments])[0]


PARTS = {
    "integration": (measure_integration, report_integration),
    "skill_defaults": (measure_defaults, report_defaults),
    "coverage": (lambda: run_in_workers(measure_point_coverage, [(seed,) for seed in range(3)]), report_coverage),
    "hierarchy": (lambda: run_in_workers(measure_hierarchy, [(seed,) for seed in range(5)]), report_hierarchy),
    "rivals": (measure_baselines, format_score_table),
    "swimmer": (wrap_single_threaded(measure_swimmer), report_swimmer),
    "swimmer_gather": (wrap_single_threaded(measure_swimmer_task, "Gather", 10), report_swimmer_task),
    "swimmer_maze": (wrap_single_threaded(measure_swimmer_task, "Maze0", 30), report_swimmer_task),
    "skill_speed": (measure_speed, report_speed),
}

if __name__ == "__main__":
    run_parts("skills_results", PARTS, __doc__)
