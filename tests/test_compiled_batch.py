"""Compiled batches of modified environments, compared with a DummyVecEnv."""

import itertools
import subprocess
import sys
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from sb3_maxent import make_env_batch
from sb3_maxent.envs.gridworld import GridWorld
from sb3_maxent.envs.robots.env import RobotEnv
from sb3_maxent.envs.robots.tasks import MAZES, Maze
from sb3_maxent.finite.unwrapping import find_finite_task

ENV_COUNT = 4
make_grid = partial(gym.make, "MaxEnt/GridSlope-v0", max_episode_steps=20, goal=(-0.7, 0.4))
make_robot = partial(gym.make, "MaxEnt/PointMaze0-v0", max_episode_steps=20)


class TimeLimit(gym.wrappers.TimeLimit):
    """Has the name of its base class, and subtracts 1 from the reward on truncation."""

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward - float(truncated), terminated, truncated, info


class InvertedOrderEnforcing(gym.wrappers.OrderEnforcing):
    def step(self, action):
        return super().step(-action)


class InvertedGridWorld(GridWorld):
    def step(self, action):
        return super().step(-action)


class InvertedRobot(RobotEnv):
    def step(self, action):
        return super().step(-action)


def invert_actions(env):
    env.step = lambda action: type(env).step(env, -action)


def set_attribute(name, get_value):
    return lambda env, index: env.set_wrapper_attr(name, get_value(env.unwrapped, index))


def assert_equal_steps(batch, reference, step_count=45):
    for actions in np.random.default_rng(0).uniform(-1, 1, (step_count, ENV_COUNT, 2)).astype(np.float32):
        actual, expected = batch.step(actions), reference.step(actions)
        for info in actual[3] + expected[3]:
            info.get("episode", {}).pop("t", None)
        np.testing.assert_equal((actual, batch.reset_infos), (expected, reference.reset_infos))


def build_batches(make_env, modify_env=lambda env, index: None):
    """Return our batch and SB3's, both reset."""
    indices = itertools.cycle(range(ENV_COUNT))

    def make_modified_env():
        modify_env(env := make_env(), next(indices))
        return env

    batches = [build(make_modified_env, ENV_COUNT, seed=0) for build in (make_env_batch, make_vec_env)]
    np.testing.assert_equal(*(batch.reset() for batch in batches))
    return batches


def is_compiled(batch):
    return getattr(batch, "_is_compiled", False)


# Each entry has the factory, the attribute, its value for (env, index), and whether the step stays compiled.
ATTRIBUTE_CASES = [
    (make_grid, "goals", lambda env, index: np.full((2, 2), (-0.9 + 0.1 * index, 0.6)), True),
    (make_grid, "has_goal", lambda env, index: index % 2 == 0, True),
    (make_grid, "member_weights", lambda env, index: np.eye(2)[index % 2], True),
    (make_grid, "_max_episode_steps", lambda env, index: 3 + index, True),
    (make_grid, "layout", lambda env, index: replace(env.layout, drift_means=np.zeros(2)), True),
    (make_grid, "layout", lambda env, index: replace(env.layout, start=((-1, -1), (-0.9, 0.1 * index))), True),
    (make_grid, "layout", lambda env, index: replace(env.layout, drift_means=np.full(2, 0.1 * index)), False),
    (make_grid, "layout", lambda env, index: replace(env.layout, rebound=index < 3), False),
    (make_grid, "build_step_info", lambda env, index: lambda is_success: {"index": index}, False),
    (make_robot, "speed_weight", lambda env, index: 0.5 * index, True),
    (make_robot, "_max_episode_steps", lambda env, index: 3 + index, True),
    (make_robot, "step", lambda env, index: lambda action: RobotEnv.step(env, -action), False),
]


@pytest.mark.parametrize(("make_env", "name", "get_value", "expected_compiled"), ATTRIBUTE_CASES)
def test_attribute_set_in_factory_takes_effect(make_env, name, get_value, expected_compiled):
    batch, reference = build_batches(make_env, set_attribute(name, get_value))
    assert_equal_steps(batch, reference)
    assert is_compiled(batch) == expected_compiled


@pytest.mark.parametrize(("make_env", "name", "get_value", "expected_compiled"), ATTRIBUTE_CASES)
def test_set_attr_takes_effect_mid_episode_and_is_reversible(make_env, name, get_value, expected_compiled):
    batch, reference = build_batches(make_env)
    # DummyVecEnv.set_attr would assign to the Monitor.
    reference_envs, envs = [monitor.env for monitor in reference.envs], batch.get_attr("unwrapped")
    assert_equal_steps(batch, reference, 7)
    old_values = batch.get_attr(name), [env.get_wrapper_attr(name) for env in reference_envs]
    new_values = [[get_value(env.unwrapped, i) for i, env in enumerate(group)] for group in (envs, reference_envs)]
    for (values, reference_values), is_restored in ((new_values, False), (old_values, True)):
        for index, env in enumerate(reference_envs):
            batch.set_attr(name, values[index], index)
            env.set_wrapper_attr(name, reference_values[index])
        assert_equal_steps(batch, reference)
        assert is_compiled(batch) == (expected_compiled or (is_restored and name == "layout"))


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: TimeLimit(make_grid(), 10),
        lambda: TimeLimit(make_robot(), 10),
        lambda: InvertedOrderEnforcing(make_grid()),
        lambda: gym.make(replace(gym.spec("MaxEnt/GridSlope-v0"), entry_point=InvertedGridWorld)),
        lambda: gym.wrappers.TimeLimit(InvertedRobot("Point", "Gather"), 10),
    ],
)
def test_subclass_uses_plain_batch(make_env):
    batch, reference = build_batches(make_env)
    assert_equal_steps(batch, reference)
    assert not is_compiled(batch)


@pytest.mark.parametrize(
    ("make_env", "modify_env"),
    [
        (make_grid, lambda env, index: index == 2 and invert_actions(env)),
        (make_grid, lambda env, index: index == 2 and invert_actions(env.unwrapped)),
        (make_grid, lambda env, index: index == 2 and env.unwrapped.layout.drift_means.fill(0)),
        (make_robot, lambda env, index: index == 2 and setattr(env.unwrapped.arena, "task", Maze(MAZES["Maze1"]))),
        (make_robot, lambda env, index: setattr(env.unwrapped.arena.bodies, "seconds_per_step", 2.0)),
    ],
)
def test_modified_instance_uses_plain_batch(make_env, modify_env):
    batch, reference = build_batches(make_env, modify_env)
    assert_equal_steps(batch, reference)
    assert not is_compiled(batch)


def test_patched_class_uses_plain_batch(monkeypatch):
    monkeypatch.setattr(GridWorld, "step", lambda self, action, step=GridWorld.step: step(self, -action))
    assert_equal_steps(*build_batches(make_grid))


def test_shortest_nested_time_limit_applies():
    batch, reference = build_batches(lambda: gym.wrappers.TimeLimit(make_grid(), 30))
    assert_equal_steps(batch, reference)
    assert is_compiled(batch)


def test_changes_through_retained_references_take_effect():
    envs = []
    batch, reference = build_batches(make_grid, lambda env, index: envs.append(env.unwrapped))
    assert_equal_steps(batch, reference, 3)
    for env in envs[1::ENV_COUNT]:
        env.goals[:] = -0.7, 0.7
    assert_equal_steps(batch, reference)
    for env in envs[2::ENV_COUNT]:
        env.goals, env.has_goal = np.full((2, 2), np.inf), False
    assert_equal_steps(batch, reference)
    assert is_compiled(batch)


@pytest.mark.parametrize("make_env", [make_grid, make_robot])
def test_env_method_reset_restarts_one_episode(make_env):
    batch, reference = build_batches(make_env)
    assert_equal_steps(batch, reference, 7)
    np.testing.assert_equal(batch.env_method("reset", indices=1), reference.env_method("reset", indices=1))
    assert_equal_steps(batch, reference)
    assert is_compiled(batch)


@pytest.mark.parametrize("make_env", [make_grid, make_robot])
def test_skipped_env_keeps_its_observation_and_step_count(make_env):
    batch, actions = make_env_batch(make_env, 2, seed=0), np.full((2, 2), (-1, 1), np.float32)
    batch.reset()
    observations = batch.step(actions)[0]
    np.testing.assert_equal(batch.step_unmasked(actions, [True, False])[0][0], observations[0])
    assert [batch.step(actions)[2].tolist() for _ in range(19)][-2:] == [[False, True], [True, False]]


@pytest.mark.parametrize("make_env", [make_grid, make_robot])
def test_invalid_step_raises(make_env):
    batch = make_env_batch(make_env, 1)
    with pytest.raises(gym.error.ResetNeeded):
        batch.step(np.zeros((1, 2)))
    batch.reset()
    with pytest.raises(ValueError, match="NaN"):
        batch.step(np.full((1, 2), np.nan))


def test_robot_step_rows_rejects_replaced_method():
    batch = make_env_batch(make_robot, 1)
    batch.reset()
    batch.set_attr("step", print)
    with pytest.raises(ValueError, match="replaced a method"):
        batch.step_rows(np.array([0]), np.zeros((1, 2)))


def test_finite_task_rejects_modified_time_limit():
    assert find_finite_task(TimeLimit(gym.make("FrozenLake-v1"), 10)) is None
    env = gym.make("FrozenLake-v1")
    assert find_finite_task(env).horizon == 100
    invert_actions(env)
    assert find_finite_task(env) is None


@pytest.mark.parametrize("module_names", ["rl_zoo3, sb3_maxent.vec_env.batch", "sb3_maxent.vec_env.batch, rl_zoo3"])
def test_zoo_time_limit_is_compiled_in_either_import_order(module_names):
    script = f"""
import gymnasium as gym, {module_names}
from sb3_maxent.finite.unwrapping import find_finite_task
for time_limit in (gym.wrappers.TimeLimit, gym.wrappers.TimeLimit.__base__):
    batch = sb3_maxent.make_env_batch(lambda: time_limit(gym.make("MaxEnt/GridSlope-v0"), 5), 2)
    print(type(batch).__name__, find_finite_task(time_limit(gym.make("FrozenLake-v1"), 5)).horizon)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert result.stdout == "GridWorldBatch 5\n" * 2, result.stderr
