import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env

from sb3_maxent import evaluate_exploration, make_env_batch
from sb3_maxent.envs.gridworld_batch import GridWorldBatch
from sb3_maxent.envs.maze_layouts import MAZE_TEXTS, parse_maze

MAZE_ID = "MaxEnt/Maze2d-v0"
# A wall separates the two southern cells.
HORSESHOE = "#####\n#...#\n#.#.#\n#S#.#\n#####"


@pytest.mark.parametrize("layout", MAZE_TEXTS)
def test_public_layouts(layout):
    check_env(gym.make(MAZE_ID, layout=layout, render_mode="rgb_array").unwrapped)
    cells = "".join(row[1::2] for row in MAZE_TEXTS[layout].split()[1::2])
    assert parse_maze(layout).free_cells.sum() == len(cells.replace("#", ""))


@pytest.mark.parametrize(
    ("start", "action", "expected"),
    [
        ((0.5, 0.5), (0.2, 0.3), (0.7, 0.8)),
        ((0.5, 0.5), (5, 0), (0.999, 0.5)),
        ((0.5, 0.5), (-0.9, 0.9), (0.001, 1.4)),
        ((0.8, 0.5), (0.9, 0.9), (0.999, 1.4)),  # It meets the wall before it passes the wall's end.
        ((0.5, 0.8), (0.9, 0.9), (1.4, 1.7)),
        ((0.5, 1.2), (0.9, -0.9), (0.999, 0.3)),
    ],
)
def test_wall_stops_one_axis(start, action, expected):
    env = gym.make(MAZE_ID, layout=HORSESHOE).unwrapped
    env.agent.positions[0] = start
    np.testing.assert_allclose(env.step(np.array(action))[0], expected, atol=1e-6)


@given(st.sampled_from(list(MAZE_TEXTS)), st.lists(st.tuples(*[st.floats(-1, 1, width=32)] * 2), min_size=20))
def test_agent_moves_only_between_connected_cells(layout, actions):
    env, walls = gym.make(MAZE_ID, layout=layout).unwrapped, parse_maze(layout).walls
    env.reset(seed=0)
    for action in actions:
        old = 2 * env.agent.positions[0].astype(int) + 1
        assert env.step(np.array(action))[0] in env.observation_space
        new = 2 * env.agent.positions[0].astype(int) + 1
        corners = np.array([[old[0], new[1]], [new[0], old[1]]])
        assert any(not (walls[*(old + corner) // 2] or walls[*(corner + new) // 2]) for corner in corners)


def test_goal_is_not_reached_through_a_wall():
    env = gym.make(MAZE_ID, layout=HORSESHOE, goal=(1.2, 0.5)).unwrapped
    env.agent.positions[0] = 0.9, 0.5
    assert env.step(np.zeros(2))[1:] == (0.0, False, False, {"is_success": False})
    env.agent.positions[0] = 1.5, 1.1
    assert env.step(np.array([0, -0.5]))[1:] == (1.0, True, False, {"is_success": True})


def test_batch_matches_dummy_vec_env():
    kwargs = {"layout": HORSESHOE, "goal": (1.5, 0.5)}
    batches = make_env_batch(MAZE_ID, 3, 1, **kwargs), make_vec_env(MAZE_ID, 3, 1, env_kwargs=kwargs)
    assert isinstance(batches[0], GridWorldBatch)
    np.testing.assert_array_equal(*(batch.reset() for batch in batches))
    total_reward = 0
    for actions in np.random.default_rng(0).uniform(-1, 1, (120, 3, 2)):
        actual, expected = (batch.step(actions)[:3] for batch in batches)
        np.testing.assert_equal(actual, expected)
        total_reward += actual[1].sum()
    assert total_reward > 0


def test_coverage_counts_free_cells_only():
    env = make_env_batch(MAZE_ID, 20, layout="#######\n#S..###\n#######")
    assert evaluate_exploration(None, env, n_groups=2, group_size=10, seed=0).coverage == 1


@pytest.mark.parametrize("separator", ["\r\n", "\r", "  \n\t", "\n\n"])
def test_layout_ignores_line_endings_and_indentation(separator):
    text = "\ufeff" + HORSESHOE.replace("\n", separator).replace(".", " ") + separator
    np.testing.assert_equal(tuple(parse_maze(text)), tuple(parse_maze(HORSESHOE)))


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"layout": "larg"}, "'larg' is not one of"),
        ({"layout": HORSESHOE.replace("S", ".")}, "'S' 0 times"),
        ({"layout": HORSESHOE.replace("S", "G")}, r"Row 3.*'G'"),
        ({"layout": HORSESHOE + "#"}, "Row 4 of layout has 6"),
        ({"layout": HORSESHOE[6:]}, "must be odd"),
        ({"layout": "a", "goal": (1.5, 4.5)}, "not in a free cell"),
        ({"goal": (np.nan, 1)}, "not in a free cell"),
    ],
)
def test_invalid_arguments_are_rejected(kwargs, message):
    with pytest.raises(ValueError, match=message):
        gym.make(MAZE_ID, **kwargs)
