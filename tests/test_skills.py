"""SnnSkills, SkillWrapper and Hierarchy."""

import math
from functools import cache, partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from conftest import get_weights
from hypothesis import given
from hypothesis import strategies as st
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor, VecNormalize

from sb3_maxent import (
    Hierarchy,
    HMepol,
    ManagerPolicy,
    SkillWrapper,
    SnnSkills,
    evaluate_skills,
    make_env_batch,
    plot_skills,
)
from sb3_maxent.skills import information
from sb3_maxent.skills.drivers import RobotStepDriver, StepDriver
from sb3_maxent.skills.manager import rotate_sensor_readings
from sb3_maxent.skills.skill_rewards import combine_rewards

PLANE_ID, MAZE_ID, GATHER_ID = (f"MaxEnt/Point{task}-v0" for task in ("Plane", "Maze3", "Gather"))
MAZE_POLICY_KWARGS = {"features_extractor_kwargs": {"n_bins": 20}}


@cache
def train_skills(seed):
    env = make_env_batch(PLANE_ID, 40, max_episode_steps=50)
    return SnnSkills("MlpPolicy", env, n_skills=4, target_kl=0.05, seed=seed).learn(30_000)


@pytest.fixture(scope="module")
def skills():
    return train_skills(0)


class LineEnv(gym.Env):
    """The action is added to the position. The reward is the step count, and episodes last 3 to 7 steps."""

    observation_space = gym.spaces.Dict(
        {"body": gym.spaces.Box(-np.inf, np.inf, (1,)), "clock": gym.spaces.Discrete(9)}
    )
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.step_count, self.episode_length = 0.0, 0, int(self.np_random.integers(3, 8))
        return {"body": np.zeros(1, np.float32), "clock": 0}, {}

    def step(self, action):
        self.position, self.step_count = self.position + float(action[0]), self.step_count + 1
        ended = self.step_count == self.episode_length
        observation = {"body": np.array([self.position], np.float32), "clock": self.step_count}
        return (
            observation,
            self.step_count,
            ended and self.episode_length % 2 == 0,
            ended and self.episode_length % 2 == 1,
            {},
        )


def make_body_only_env():
    return gym.wrappers.TransformObservation(
        LineEnv(), lambda observation: observation["body"], LineEnv.observation_space["body"]
    )


def make_constant_action_model(action):
    model = PPO("MlpPolicy", make_body_only_env(), n_steps=8, batch_size=8, policy_kwargs={"log_std_init": -20})
    model.policy.action_net.weight.data.zero_()
    model.policy.action_net.bias.data.fill_(action)
    return model


@given(st.lists(st.tuples(st.floats(-3, 3), st.floats(-3, 3), st.integers(0, 2)), min_size=1, max_size=30))
def test_bonus_is_log_skill_frequency_in_cell(steps):
    keys = [(math.ceil(position / 2), math.ceil(y / 2), skill) for position, y, skill in steps]
    expected = [math.log(keys.count(key) / sum(other[:2] == key[:2] for other in keys)) for key in keys]
    cells = information.compute_cell_indices(np.array(steps)[:, :2], 2)
    assert information.compute_information_bonus(cells, np.array(keys)[:, 2], 3) == pytest.approx(expected)


def test_held_out_information_matches_reference_value():
    cells, skills = np.array([0, 0, 0, 1, 0, 2]), np.array([0, 0, 1, 1, 0, 1])
    value = information.estimate_held_out_information(cells, skills, np.arange(6) >= 4, 2)
    assert value == pytest.approx(math.log(2) + (math.log(3 / 5) + math.log(1 / 2)) / 2)


def test_rollout_has_one_skill_per_episode_and_sums_bonus_and_bootstrap():
    env = make_vec_env("Pendulum-v1", 6, env_kwargs={"max_episode_steps": 5})
    model = SnnSkills(
        "MlpPolicy",
        env,
        n_skills=3,
        n_steps=10,
        mi_weight=2,
        gamma=0.5,
        seed=0,
        mi_features=lambda observations: 0 * observations[:, 0],
        proxy_reward=lambda observations, actions, infos: np.full(6, 7),
    )
    model.policy.value_net.weight.data.zero_()
    model.policy.value_net.bias.data.fill_(10)
    model.train = lambda: None
    buffer = model.learn(1).rollout_buffer
    skill_indices = buffer.actor_inputs.rollout.policy_states.numpy().argmax(axis=-1).reshape(2, 5, 6)
    assert (skill_indices == skill_indices[:, :1]).all() and (skill_indices[0] != skill_indices[1]).any()
    np.testing.assert_allclose(buffer.rewards[:5, 0], 7 - 2 * math.log(3) + np.array([0, 0, 0, 0, 5]), rtol=1e-6)
    np.testing.assert_allclose(buffer.returns[4], buffer.rewards[4], rtol=1e-6)


@pytest.mark.parametrize(
    ("integration", "expected"), [("concat", [2, 3, 0, 1]), ("bilinear", [2, 3, 0, 1, 0, 2, 0, 3])]
)
def test_integration_determines_input_features(integration, expected):
    policy = SnnSkills("MlpPolicy", gym.make("MountainCar-v0"), n_skills=2, integration=integration).policy
    assert policy.advance(*policy.convert_inputs(np.array([[2, 3]]), np.array([1])))[0].tolist() == [expected]


def test_trained_skills_have_high_mutual_information(training_seed):
    skills = train_skills(training_seed)
    result = evaluate_skills(skills, PLANE_ID, 20, episode_length=50, seed=training_seed)
    assert result.mutual_information > 0.3 and np.hypot(*result.ends.T).min() > 1
    assert skills.logger.name_to_value["train/is_line_search_success"] == 1
    assert len(plot_skills(skills, PLANE_ID, "skills.png", 2, episode_length=5).legends[0].texts) == 4


def test_default_reward_matches_reference_values():
    proxy_reward, bonus = np.array([1.0, -7.0]), np.log([1, 0.25])
    np.testing.assert_allclose(
        combine_rewards(proxy_reward, bonus, None), [0.02 + 0.1 * math.log(2), -0.14 - 0.1 * math.log(2)]
    )
    np.testing.assert_allclose(combine_rewards(0 * proxy_reward, bonus, None), [0.1 * math.log(2), -0.1 * math.log(2)])


@pytest.mark.parametrize("reward_scale", [0, 1e-4, 1e4])
def test_mutual_information_is_high_for_any_reward_scale(reward_scale, training_seed):
    env = make_env_batch(PLANE_ID, 40, max_episode_steps=30)

    def compute_eastward_reward(observations, actions, infos):
        return reward_scale * observations[:, 2]

    model = SnnSkills(
        "MlpPolicy", env, n_skills=3, proxy_reward=compute_eastward_reward, target_kl=0.05, seed=training_seed
    ).learn(15_000)
    assert evaluate_skills(model, env, 20, seed=training_seed).mutual_information > 0.2


def test_default_bonus_does_not_cause_early_termination(training_seed):
    model = SnnSkills(
        "MlpPolicy", "CartPole-v1", proxy_reward=lambda *batch: np.zeros(60), n_steps=50, seed=training_seed
    )
    # Random actions last 22 steps, and a constant action 9.
    assert np.mean([episode["l"] for episode in model.learn(30_000).ep_info_buffer]) > 15


@pytest.mark.parametrize(("task", "n_bins"), [(GATHER_ID, 10), (MAZE_ID, 20)])
def test_manager_features_are_invariant_to_heading(task, n_bins):
    arena, observations = make_env_batch(task, 1, seed=0).arena, []
    arena.reset(0, np.random.default_rng(0))
    for heading in 0.1 + np.arange(-n_bins, n_bins) * 2 * np.pi / n_bins:
        arena.bodies.headings[0], arena.bodies.observations[0, :2] = heading, (np.cos(heading), np.sin(heading))
        observations.append(arena.build_observations(np.array([0]))[0])
    policy = TRPO(ManagerPolicy, task, policy_kwargs={"features_extractor_kwargs": {"n_bins": n_bins}}).policy
    features = policy.extract_features(th.tensor(np.array(observations)))[:, 4:].numpy()
    assert np.ptp(observations, axis=0)[4:].max() > 0.3 and features.max() > 1
    np.testing.assert_allclose(features - features[0], 0, atol=1e-3)


def test_rotation_interpolates_between_adjacent_bins():
    rotated = rotate_sensor_readings(th.tensor([[[0.0, 0, 0, 1]]]), th.tensor([np.pi / 8]))
    np.testing.assert_allclose(rotated.ravel(), [0.25, 0, 0, 0.75], atol=1e-6)


def test_manager_policy_rejects_invalid_sensor_readings():
    with pytest.raises(ValueError, match="n_bins=10"):
        TRPO(ManagerPolicy, "CartPole-v1")
    with pytest.raises(ValueError, match="without VecNormalize"):
        TRPO(ManagerPolicy, VecNormalize(make_env_batch(GATHER_ID, 4))).learn(1)


def test_predict_uses_given_skill_or_samples_one_per_episode(skills):
    observations = np.tile([1.0, 0, 0, 0], (30, 1))
    actions_by_skill = skills.predict(observations[:4], deterministic=True, skill=[0, 1, 2, 3])[0]
    np.testing.assert_allclose(
        skills.predict(observations[0], deterministic=True, skill=2)[0], actions_by_skill[2], atol=1e-6
    )
    state = skills.predict(observations)[1]
    next_state = skills.predict(observations, state, np.arange(30) >= 10)[1]
    assert (next_state[0] == state[0])[:10].all() and not (next_state[0] == state[0]).all()
    with pytest.raises(ValueError, match="skill=4"):
        skills.predict(observations, skill=4)


@pytest.mark.parametrize("env", [LineEnv, "FrozenLake-v1", "CartPole-v1"])
def test_skills_train_on_custom_and_gymnasium_envs(env):
    model = SnnSkills("MlpPolicy", make_env_batch(env, 4), n_skills=2, n_steps=16, seed=0).learn(128)
    assert model.predict(model.observation_space.sample(), skill=1)[0] in model.action_space
    assert evaluate_skills(model, env, 2, episode_length=9).tracks.shape[:3] == (2, 2, 9)


@pytest.mark.parametrize(
    "make_batch",
    [partial(make_vec_env, LineEnv), partial(make_env_batch, LineEnv), partial(make_env_batch, LineEnv, n_workers=2)],
)
def test_rewards_and_dones_when_episode_ends_during_skill(make_batch):
    constant_models = [make_constant_action_model(0.5), make_constant_action_model(-1)]
    batch = SkillWrapper(make_batch(3, seed=0), constant_models, 4, "body")
    single_envs = [SkillWrapper(LineEnv(), constant_models, 4, "body") for _ in range(3)]
    batch.reset()
    for seed, env in enumerate(single_envs):
        env.reset(seed=seed)
    for skill_indices in np.random.default_rng(0).integers(2, size=(12, 3)):
        observations, rewards, dones, infos = batch.step(skill_indices)
        for row, env in enumerate(single_envs):
            step_count, position, episode_length = (
                env.unwrapped.step_count,
                env.unwrapped.position,
                env.unwrapped.episode_length,
            )
            _, reward, terminated, truncated, info = env.step(skill_indices[row])
            expected_step_count = min(4, episode_length - step_count)
            assert rewards[row] == reward == sum(range(step_count + 1, step_count + expected_step_count + 1))
            assert infos[row]["skill_steps"] == info["skill_steps"] == expected_step_count
            assert (dones[row], infos[row]["TimeLimit.truncated"]) == (terminated or truncated, truncated)
            final_position = infos[row]["terminal_observation"]["body"] if dones[row] else observations["body"][row]
            assert final_position == pytest.approx(
                position + expected_step_count * (0.5, -1)[skill_indices[row]], abs=1e-5
            )
            if dones[row]:
                assert observations["clock"][row] == 0 and infos[row]["episode"]["l"] == episode_length
                env.reset()
    batch.close()


def test_robot_driver_matches_generic_driver(skills):
    kwargs = {"max_episode_steps": 130}
    compiled_env, reference_env = (
        SkillWrapper(env, skills, 20)
        for env in (make_env_batch(MAZE_ID, 12, 0, **kwargs), make_vec_env(MAZE_ID, 12, 0, env_kwargs=kwargs))
    )
    assert (type(compiled_env._driver), type(reference_env._driver)) == (RobotStepDriver, StepDriver)
    np.testing.assert_array_equal(compiled_env.reset(), reference_env.reset())
    for skill_indices in np.random.default_rng(0).integers(4, size=(10, 12)):
        np.testing.assert_equal(compiled_env.step(skill_indices)[:3], reference_env.step(skill_indices)[:3])


def test_trained_hierarchy_solves_gather_without_wrapper(training_seed):
    skills = train_skills(training_seed)
    initial_weights = get_weights(skills)
    skills.save("skills")
    env = SkillWrapper(make_env_batch(GATHER_ID, 100, max_episode_steps=300), "skills.zip", 15)
    manager = TRPO(
        "MlpPolicy", env, n_steps=20, batch_size=1000, target_kl=0.05, n_critic_updates=3, gamma=0.8, seed=training_seed
    ).learn(30_000)
    np.testing.assert_array_equal(env.controller.skills.members[0].policy.parameters_to_vector(), initial_weights)
    Hierarchy(manager).save("hierarchy")
    raw_env = make_env_batch(GATHER_ID, 100, seed=training_seed, max_episode_steps=300)
    # There are as many bombs as apples, so a manager that ignores the sensors scores 0 ± 0.2.
    assert evaluate_policy(Hierarchy.load("hierarchy"), raw_env, 100, deterministic=False)[0] > 0.6


@pytest.mark.parametrize(
    "build_model",
    [
        lambda env: DQN("MlpPolicy", env, buffer_size=50, seed=0).learn(8),
        lambda env: PPO("MlpPolicy", VecNormalize(env), n_steps=4, batch_size=8, n_epochs=1, seed=0).learn(8),
        lambda env: PPO(ManagerPolicy, env, n_steps=4, batch_size=8, policy_kwargs=MAZE_POLICY_KWARGS, seed=0).learn(8),
        lambda env: RecurrentPPO(
            "MlpLstmPolicy", env, n_steps=4, batch_size=8, seed=0, policy_kwargs={"lstm_hidden_size": 4}
        ),
    ],
)
def test_loaded_hierarchy_matches_manager_with_wrapper(build_model):
    skill_model = SnnSkills(
        "MlpPolicy", VecNormalize(make_env_batch(PLANE_ID, 4)), n_skills=2, n_steps=20, seed=0
    ).learn(1)
    skill_model.save("skills")
    explorer = HMepol("MlpPolicy", PLANE_ID, n_trajectories=10, trajectory_length=20, seed=0).learn(1)
    env = SkillWrapper(make_env_batch(MAZE_ID, 2, max_episode_steps=12), ["skills", explorer], 5, deterministic=True)
    manager = build_model(env)
    manager.save("manager")
    Hierarchy(type(manager).load("manager"), manager.get_env()).save("hierarchy")
    hierarchy, env = Hierarchy.load("hierarchy"), manager.get_env()
    raw_env = make_env_batch(MAZE_ID, 2, 1, max_episode_steps=12)
    env.seed(1)
    env.training = False
    manager_observations, observations = env.reset(), raw_env.reset()
    manager_state, state, starts = None, None, np.ones(2, bool)
    for _ in range(5):
        skill_indices, manager_state = manager.predict(manager_observations, manager_state, starts, deterministic=True)
        manager_observations, _, _, infos = env.step(skill_indices)
        for _ in range(infos[0]["skill_steps"]):
            actions, state = hierarchy.predict(observations, state, starts, deterministic=True)
            observations, _, starts, raw_infos = raw_env.step(actions)
        np.testing.assert_allclose(raw_infos[1]["position"], infos[1]["position"], atol=1e-6)
    assert hierarchy.predict(observations[0])[0].shape == (2,)


def test_load_with_fewer_envs_preserves_rollout_size():
    SnnSkills("MlpPolicy", PLANE_ID).save("skills")
    assert SnnSkills.load("skills", gym.make(PLANE_ID)).n_steps == 60 * 200
    assert SnnSkills.load("skills", PLANE_ID, n_steps=7).n_steps == 7


def test_skills_apply_their_vec_normalize_statistics():
    env = VecNormalize(make_env_batch("Pendulum-v1", 4))
    model = SnnSkills("MlpPolicy", env, n_skills=2, n_steps=20, seed=0).learn(240, CheckpointCallback(35, "."))
    assert_skills_normalize_observations(model, model, env)
    model.save("skills")
    assert_skills_normalize_observations("skills", model, env)
    SnnSkills.load("skills", VecNormalize(make_env_batch("Pendulum-v1", 4))).save("again")
    assert_skills_normalize_observations("again", model, env)


def test_proxy_reward_receives_unnormalized_stacked_frames():
    lengths = []

    def proxy_reward(observations, actions, infos):
        lengths.append(np.hypot(observations[:, 3], observations[:, 4]))  # The newest cos θ and sin θ.
        return observations[:, 5]

    env = VecFrameStack(VecNormalize(make_env_batch("Pendulum-v1", 4, max_episode_steps=8)), 2)
    SnnSkills("MlpPolicy", env, n_skills=2, proxy_reward=proxy_reward, n_steps=20, seed=0).learn(1)
    np.testing.assert_allclose(lengths, np.ones((20, 4)), atol=1e-4)


def assert_skills_normalize_observations(skills, model, env):
    wrapped_env, reference_env = (
        SkillWrapper(gym.make("Pendulum-v1"), skills, 1, deterministic=True),
        gym.make("Pendulum-v1"),
    )
    wrapped_env.reset(seed=0)
    action = model.predict(env.normalize_obs(reference_env.reset(seed=0)[0]), deterministic=True, skill=1)[0]
    np.testing.assert_allclose(wrapped_env.step(1)[0], reference_env.step(action)[0], atol=1e-6)


def test_invalid_arguments_raise_value_error(skills):
    make_constant_action_model(0).save("stock")
    for invalid_call, message in {
        lambda: SkillWrapper(LineEnv(), make_constant_action_model(0), 3): "agent_part=None",
        lambda: SkillWrapper(gym.make(MAZE_ID), skills, 3, [0, 1]): r"agent_part=\[0, 1\]",
        lambda: SkillWrapper(gym.make(MAZE_ID), skills, 0): "switch_time=0",
        lambda: SkillWrapper(gym.make("Pendulum-v1"), skills, 3): "the skills output",
        lambda: SkillWrapper(
            VecMonitor(make_env_batch(LineEnv, 2)), make_constant_action_model(0), 3, "body"
        ): "outside the SkillWrapper",
        lambda: SkillWrapper(gym.make(MAZE_ID), "stock", 3): "not saved by SnnSkills.*PPO.load",
        lambda: SkillWrapper(gym.make(MAZE_ID), skills, 3).step(4): "from 0 to 3",
        lambda: Hierarchy(make_constant_action_model(0)): "no SkillWrapper",
        lambda: SnnSkills("MlpPolicy", LineEnv(), integration="sum"): "integration='sum'",
        lambda: SnnSkills("MlpPolicy", LineEnv(), mi_features="legs").learn(1): "mi_features names 'legs'",
        lambda: SnnSkills("MlpPolicy", LineEnv(), mi_features="info:legs").learn(1): "mi_features names 'info:legs'",
    }.items():
        with pytest.raises(ValueError, match=message):
            invalid_call()
