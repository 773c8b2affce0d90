"""Mazes and Gather, on the point robot and the Swimmer."""

import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env

from sb3_maxent import make_env_batch
from sb3_maxent.envs.robots.batch import RobotBatch
from sb3_maxent.envs.robots.tasks import MAZES, Gather, Maze

ENV_IDS = [f"MaxEnt/{body}{task}-v0" for body in ("Point", "Swimmer") for task in ("Plane", *MAZES, "Gather")]
ROWS = np.array([0])


@pytest.mark.filterwarnings("ignore:.*(infinity|unwrapped)")
@pytest.mark.parametrize("env_id", [*ENV_IDS, "MaxEnt/SwingUp-v0"])
def test_check_env(env_id):
    env = gym.make(env_id, render_mode="rgb_array").unwrapped
    check_env(env, skip_render_check=True, skip_close_check=True)
    assert len(np.unique(env.render()[..., 0])) >= 3


@pytest.mark.parametrize("env_id", ["MaxEnt/PointMaze3-v0", "MaxEnt/PointGather-v0", "MaxEnt/SwimmerMaze0-v0"])
def test_batch_matches_dummy_vec_env(env_id):
    kwargs = {"max_episode_steps": 15, "speed_weight": 0.5}
    batch = make_env_batch(env_id, 8, seed=3, **kwargs)
    reference = make_vec_env(env_id, 8, seed=3, env_kwargs=kwargs)
    assert isinstance(batch, RobotBatch)
    np.testing.assert_array_equal(batch.reset(), reference.reset())
    for actions in np.random.default_rng(0).normal(size=(35, 8, 2)):
        results = batch.step(actions), reference.step(actions)
        for info in (*results[0][3], *results[1][3]):
            info.get("episode", {}).pop("t", None)
        np.testing.assert_equal(*results)


def test_point_robot_matches_analytic_step():
    env = gym.make("MaxEnt/PointPlane-v0")
    cos, sin = env.reset(seed=0)[0][:2]
    heading = math.atan2(sin, cos) + 0.1
    direction = np.array([math.cos(heading), math.sin(heading)])
    observation, reward, *_, info = env.step(np.array([2.0, 0.5]))
    np.testing.assert_allclose(observation, [*direction, *(0.1 * direction)], atol=1e-6)
    np.testing.assert_allclose(info["position"], 0.01 * direction, atol=1e-8)
    assert reward == pytest.approx(0.01 - 0.005 * 1.25)
    assert [env.step(np.array([1.0, 0.0]))[1] for _ in range(150)][-1] == pytest.approx(0.1 - 0.005)


@pytest.mark.parametrize("action", [[0.0, np.nan], [1.0], [0.0, 0.0, 0.0]])
def test_invalid_action_raises_value_error(action):
    env = gym.make("MaxEnt/PointPlane-v0").unwrapped
    env.reset(seed=0)
    with pytest.raises(ValueError, match="two numbers"):
        env.step(np.array(action))


def test_waypoint_controller_terminates_at_maze_goal():
    env = gym.make("MaxEnt/PointMaze0-v0")
    observation, info = env.reset(seed=0)
    for target in ((6, 0), (6, 6), (0, 6)):
        terminated = False
        while np.hypot(*(offset := target - info["position"])) > 0.5 and not terminated:
            turn = observation[0] * offset[1] - observation[1] * offset[0]
            observation, reward, terminated, truncated, info = env.step(np.array([1, turn]))
            assert not truncated and reward == terminated == info["is_success"]
    assert terminated and 1.4 < info["position"][0] < 1.5


@pytest.mark.parametrize(("body", "n_steps"), [("Point", 200), ("Swimmer", 600)])
def test_walls_limit_displacement(body, n_steps):
    def measure_max_x(task):
        env, x_positions = gym.make(f"MaxEnt/{body}{task}-v0", max_episode_steps=-1), []
        env.reset(seed=0)
        for step in range(n_steps):
            action = np.sign(np.sin(step / 6 - np.array([0, 1.3]))) if body == "Swimmer" else np.array([1.0, 0.0])
            x_positions.append(env.step(action)[4]["position"][0])
        return max(x_positions)

    assert measure_max_x("Plane") > 2.5 and measure_max_x("Maze1") < 1.5


def test_swimmer_matches_gymnasium():
    env, reference_env = gym.make("MaxEnt/SwimmerPlane-v0"), gym.make("Swimmer-v5").unwrapped
    env.reset(seed=0)
    reference_env.reset(seed=0)
    for action in np.random.default_rng(0).uniform(-1, 1, (30, 2)):
        (observation, *_, info), expected = env.step(action), reference_env.step(action)[0]
    np.testing.assert_allclose(observation, [math.cos(expected[0]), math.sin(expected[0]), *expected[1:]], atol=1e-4)
    reference_env.set_state(reference_env.data.qpos, reference_env.data.qvel)
    np.testing.assert_allclose(info["position"], reference_env.data.subtree_com[1, :2], atol=1e-5)


@given(st.floats(-4.4, 7.4), st.floats(-4.4, -1.6), st.floats(-10, 10))
def test_ray_casting_matches_ray_marching(x, y, heading):
    maze, x = Maze(MAZES["Maze3"]), min(x, 7.4)
    readings = maze.read_sensors(ROWS, np.array([[x, y]]), np.array([heading + 1e-3]))[0].reshape(2, 20)
    distances = np.arange(0, 10, 0.002)
    for ray, angle in enumerate(heading + 1e-3 - math.pi + 2 * math.pi * (np.arange(20) + 0.5) / 20):
        points = np.array([x, y]) + np.outer(distances, [math.cos(angle), math.sin(angle)])
        grid = np.array([list(row) for row in MAZES["Maze3"].split()])
        cells = grid[*np.clip(np.floor(points / 3 + 3.5), 0, 6).astype(int).T[::-1]]
        expected, hits = [0, 0], np.flatnonzero(np.isin(cells, ["#", "g"]))
        if len(hits):
            expected[int(cells[hits[0]] == "g")] = 1 - distances[hits[0]] / 10
        assert readings[:, ray] == pytest.approx(expected, abs=1e-3)


def test_gather_readings_and_rewards_match_expected_values():
    task = Gather(1)
    task.reset(0, np.random.default_rng(0))
    item_positions = set(map(tuple, task.items.reshape(16, 2).tolist()))
    assert len(item_positions) == 16 and (0, 0) not in item_positions
    task.items[:] = np.inf
    task.items[0, 0, :2], task.items[0, 1, 0] = [(3, 0.1), (4, 0.1)], (0, 1.5)
    readings = task.read_sensors(ROWS, np.zeros((1, 2)), np.zeros(1))[0]
    assert {index: round(float(readings[index]), 2) for index in readings.nonzero()[0]} == {5: 0.5, 17: 0.75}
    positions = np.array([(0, 0.4), (0, 0.6), (0, 0.6), (3.5, 0)])
    outcomes = [task.compute_rewards(ROWS, position[None]) for position in positions]
    assert np.ravel(outcomes).tolist() == [0, 0, -1, 0, 0, 0, 2, 1]
