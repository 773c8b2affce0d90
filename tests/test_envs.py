import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from random_walk_envs import make_walk
from stable_baselines3.common.env_checker import check_env as check_env_for_sb3
from stable_baselines3.common.env_util import make_vec_env

from sb3_maxent import EnvClass, evaluate_exploration, make_env_batch
from sb3_maxent.envs.dynamics import deflect_at_edges, is_free
from sb3_maxent.envs.gridworld_batch import GridWorldBatch
from sb3_maxent.wrappers.horizon import find_horizon

RANDOM_ENTROPIES = {
    "MaxEnt/FourRooms-v0": [3.10],
    "MaxEnt/GridSlope-v0": [0.40, -1.63],
    "MaxEnt/MultiGrid-v0": [-1.41, 0.03, -0.90, -1.18, 0.97, -0.84, -0.07, 0.46, 0.79, -0.11],
    "MaxEnt/Corridor-v0": [0.38, 0.37],
}
ENV_IDS = list(RANDOM_ENTROPIES)


@pytest.mark.parametrize("env_id", ENV_IDS)
@pytest.mark.parametrize("kwargs", [{}, {"goal_seed": 1}])
def test_check_env(env_id, kwargs):
    check_env(gym.make(env_id, **kwargs).unwrapped)
    check_env_for_sb3(gym.make(env_id, **kwargs))


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_random_policy_entropies_match_reference(env_id):
    evaluation_kwargs = {"group_size": 20, "k": 50, "n_groups": 15} if "FourRooms" in env_id else {"n_groups": 30}
    result = evaluate_exploration(None, env_id, seed=0, **evaluation_kwargs)
    assert list(result.by_member.values()) == pytest.approx(RANDOM_ENTROPIES[env_id], abs=0.1)


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_batch_matches_dummy_vec_env(env_id):
    kwargs = {"max_episode_steps": 30, "goal": (-5, -5) if "FourRooms" in env_id else (-0.9, 0.9)}
    batch = make_env_batch(env_id, 4, seed=3, **kwargs)
    reference = make_vec_env(env_id, 4, seed=3, env_kwargs=kwargs)
    assert isinstance(batch, GridWorldBatch)
    np.testing.assert_array_equal(batch.reset(), reference.reset())
    for actions in np.random.default_rng(0).uniform(-1.5, 1.5, (200, 4, 2)).astype(np.float32):
        actual, expected = batch.step(actions), reference.step(actions)
        for info in actual[3] + expected[3]:
            info.get("episode", {}).pop("t", None)
        np.testing.assert_equal(actual, expected)


def test_custom_wrapper_is_applied():
    def make_env():
        return gym.wrappers.TransformObservation(gym.make("MaxEnt/Corridor-v0"), lambda x: 2 * x, None)

    assert (make_env_batch(make_env, 3).reset() <= -1).all()


@given(st.sampled_from(ENV_IDS), st.integers(0, 10**6))
def test_agents_stay_outside_walls(env_id, seed):
    batch = make_env_batch(env_id, 3, seed=seed)
    batch.reset()
    layout = batch.envs[0].layout
    # MultiGrid's start region overlaps some members' walls, so an agent can start inside a wall.
    was_free = np.zeros(3, bool)
    for actions in np.random.default_rng(seed).normal(0, 2, (10, 3, 2)).repeat(12, axis=0):
        free_mask = [
            is_free(*env.agent.positions[0], layout.walls[info["member"]], layout.half_width)
            for info, env in zip(batch.step(actions)[3], batch.envs, strict=True)
        ]
        assert (free_mask >= was_free).all()
        was_free = np.array(free_mask)


@pytest.mark.parametrize(
    ("start", "move", "end"),
    [
        ((0.0, 0.0), (0.2, 0.1), (0.2, 0.1)),
        # Half the move, (0.1, 0.03), lies beyond the east edge: it becomes 0.03 inward and 0.1 northward.
        ((0.9, 0.0), (0.2, 0.06), (0.97, 0.13)),
        ((0.0, -0.95), (-0.04, -0.2), (-0.16, -0.97)),
    ],
)
def test_edge_deflection_is_a_right_angle(start, move, end):
    assert deflect_at_edges(*start, *move, 1.0) == pytest.approx(end)


@pytest.mark.parametrize(
    ("env_id", "member", "position", "drift"),
    [
        ("MaxEnt/GridSlope-v0", 0, (-0.6, 0.6), (0, -0.1)),
        ("MaxEnt/GridSlope-v0", 1, (-0.6, 0.6), (0, 0.1)),
        ("MaxEnt/GridSlope-v0", 1, (-0.6, -0.6), (0, 0)),
        ("MaxEnt/MultiGrid-v0", 3, (0.7, 0.0), (0.0625, -0.0625)),
        ("MaxEnt/Corridor-v0", 0, (-0.8, 0.8), (0.4, 0)),
        ("MaxEnt/Corridor-v0", 1, (-0.8, 0.8), (0, -0.4)),
        ("MaxEnt/Corridor-v0", 1, (0.8, -0.8), (0, 0.4)),
    ],
)
def test_drift_matches_layout(env_id, member, position, drift):
    env = gym.make(env_id, member=member)
    env.reset(seed=0)
    env.unwrapped.agent.positions[0] = position
    assert env.step(np.zeros(2, np.float32))[0] - position == pytest.approx(drift, abs=0.035)


def test_goal_gives_reward_and_terminates():
    env = gym.make("MaxEnt/FourRooms-v0", goal=(-3, -3))
    observation, _ = env.reset(seed=0)
    rewards, terminated = [], False
    while not terminated:
        observation, reward, terminated, truncated, info = env.step((-3 - observation) / 0.2)
        rewards.append(reward)
        assert not truncated
    assert rewards == [0] * (len(rewards) - 1) + [1]
    assert info["is_success"]


def test_seeded_goals_are_outside_walls_and_deterministic():
    envs = [gym.make("MaxEnt/MultiGrid-v0", member=5, goal_seed=seed % 20).unwrapped for seed in range(21)]
    goals = [tuple(env.goals[5]) for env in envs]
    assert all(is_free(*goal, envs[0].layout.walls[5], 1.0) for goal in goals)
    assert goals[0] == goals[20]
    assert len(set(goals)) == 20


def test_rendered_y_axis_points_up():
    env = gym.make("MaxEnt/MultiGrid-v0", member=5, render_mode="rgb_array")
    env.reset(seed=0)
    frame = env.render()
    assert frame[5, -5].max() < 100 < frame[130, -5].min()


def test_env_class_samples_by_weight_unless_pinned():
    env = EnvClass({"short": lambda: make_walk(5), "long": lambda: make_walk(9)}, weights=[3, 1])
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    assert np.mean([env.reset()[1]["member"] for _ in range(1000)]) == pytest.approx(0.25, abs=0.04)
    env.pin_member(1)
    assert {env.reset()[1]["member"] for _ in range(20)} == {1}
    assert [env.step(np.zeros(2))[3] for _ in range(9)] == [False] * 8 + [True]
    assert (find_horizon(env), find_horizon(gym.wrappers.TimeLimit(env, 7))) == (9, 7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EnvClass([]), "non-empty"),
        (lambda: EnvClass("Pendulum-v1"), "list"),
        (lambda: EnvClass([3]), "Member 3"),
        (lambda: EnvClass([make_walk, make_walk], [1]), r"weights=\[1\]"),
        (lambda: EnvClass([make_walk, make_walk], [1, -1]), "non-negative"),
        (lambda: EnvClass([make_walk, make_walk], [0, 0]), "not all zero"),
        (lambda: EnvClass([make_walk, make_walk], [1, np.nan]), "finite"),
        (lambda: EnvClass([make_walk, "Pendulum-v1"]), "Member 1 has observation_space"),
        (lambda: gym.make("MaxEnt/GridSlope-v0", member=2), r"member=2.*1 \(north\)"),
        (lambda: gym.make("MaxEnt/GridSlope-v0", goal=(0, 0)), "not a free point"),
        (lambda: gym.make("MaxEnt/Corridor-v0", wind=-1), "wind=-1"),
    ],
)
def test_invalid_arguments_raise_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
