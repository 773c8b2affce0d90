"""Aliased gridworlds, memory, and the exact check."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from test_pomdp import FERRY, load_text

from sb3_maxent import CEQLambda, OneBitMemory, TabularMDP, TabularPolicy, check_policy, plot_policy

GRID_ID = "MaxEnt/AliasedGrid-v0"


def make_tabular_policy(env, choices):
    policy = TabularPolicy(env.observation_space, env.action_space)
    policy.choices.numpy()[:] = choices
    return policy


@pytest.mark.parametrize("agent", ["basic", "active", "memory"])
def test_gridworlds_are_valid_envs(agent):
    env = gym.make(GRID_ID, layout="random", agent=agent, render_mode="rgb_array")
    with pytest.warns(UserWarning, match="unwrapped"):
        check_env(env)
    assert (env.unwrapped.cells == "#").sum() == 14
    figure = plot_policy(CEQLambda("TabularPolicy", env, seed=0).learn(5000), env, "policy.png")
    assert len(figure.axes) == 1 + (agent == "memory")


def test_sutton_maze_matches_published_counts():
    grid = gym.make(GRID_ID).unwrapped
    starts = grid.model.outcomes[grid.model.offsets[-2] :]
    assert (len(starts), len(set(starts["observation"]))) == (46, 30)
    # Each step but the last costs 1.
    step_counts = 1 - TabularMDP.from_env(grid, 1 - 1e-7).solve().values[starts["state"]]
    assert step_counts.sum() == pytest.approx(404, abs=0.01)


def test_move_and_look_actions_match_expected_values():
    env = gym.make(GRID_ID, layout="S.\n#G", agent="active")
    start_observation = 0b01101111  # Only the east and south-east neighbors are free.
    assert env.reset(seed=0)[0] == start_observation
    assert env.step(1)[:3] == (start_observation, -5, False)
    # Looking south, at the wall: its north, north-east and east are free.
    assert env.step(4 + 6)[:2] == (512 * 7 + 256 + 0b11101001, -1)
    assert env.step(2)[0] < 256
    assert env.step(1)[1:3] == (0, True)


def test_map_parser_normalizes_whitespace_and_rejects_invalid_maps():
    Path("map.txt").write_bytes(b"\xef\xbb\xbf\r\n  ..#g \r\n\t....\r\n\r\n")
    assert gym.make(GRID_ID, layout="map.txt").unwrapped.cells.tolist() == [list("..#G"), list("....")]
    for layout, message in {
        "..G\n..": "Line 2",
        "..\n.x": "'X'",
        ".#G": "cannot reach a goal",
        "...": "needs a goal",
        "maze": "'sutton'",
    }.items():
        with pytest.raises(ValueError, match=message):
            gym.make(GRID_ID, layout=layout)


@given(st.integers(0, 1000), st.sampled_from(["basic", "active", "memory"]))
def test_check_policy_matches_rollouts_from_every_start(seed, agent):
    env = gym.make(GRID_ID, layout="random", shape=(3, 4), n_walls=2, map_seed=seed, agent=agent)
    model, grid = CEQLambda("TabularPolicy", env, 0.3, seed=seed).learn(100 + seed), env.unwrapped
    lengths, returns = {}, []
    for start in grid.model.outcomes["state"][grid.model.offsets[-2] :].tolist():
        env.reset()
        grid.state, observation, discounted_return = start, grid.observations[start], 0
        observation = [observation, 0] if agent == "memory" else observation
        for step in range(40):
            observation, reward, terminated, _, _ = env.step(model.predict(observation)[0])
            discounted_return += 0.5**step * reward
            if terminated:
                lengths[start] = step + 1
                break
        returns.append(discounted_return)
    check = check_policy(model, env, 0.5)
    assert len(check.stuck_starts) == 9 - len(lengths) and not set(check.stuck_starts) & set(lengths)
    assert check.total_steps == (sum(lengths.values()) if check.satisfices else np.inf)
    assert check.value == pytest.approx(np.mean(returns))


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "FrozenLake-v1"])
def test_memory_supports_each_space_type(env_id):
    env = OneBitMemory(gym.make(env_id))
    assert env.reset(seed=0)[0][-1] == 0
    for _ in range(10):
        action = env.action_space.sample()
        observation = env.step(action)[0]
        assert observation in env.observation_space
        assert observation[-1] == (action[-1] > 0 if np.ndim(action) else action % 2)
        env.reset()


def test_memory_policy_exceeds_memoryless_value():
    env = load_text(FERRY)
    assert check_policy(make_tabular_policy(env, [0, 0, 1]), env).value == pytest.approx(0.9)
    memory_env = OneBitMemory(env)
    model = CEQLambda("TabularPolicy", memory_env, gamma=0.9, seed=0).learn(100_000)
    assert check_policy(model, memory_env).value == pytest.approx(0.9 / (1 - 0.9**4))
    assert env.unwrapped.names["actions"] == ["out", "back"]
