"""What one neural algorithm accepts, the others accept; and transfer leaves the explorer unchanged."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from image_envs import make_image_env
from random_walk_envs import make_walk
from sb3_contrib import TRPO
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_maxent import (
    DualHeadDQN,
    DualHeadTD3,
    Hierarchy,
    HMepol,
    Mepol,
    RecurrentTRPO,
    SkillWrapper,
    SnnSkills,
    evaluate_exploration,
    evaluate_skills,
    load_explorer,
    make_env_batch,
    warm_start,
)

SMALL_BATCH = {"n_trajectories": 5, "trajectory_length": 20}
REPLAY = {"learning_starts": 96, "buffer_size": 200, "batch_size": 8}
ACTOR_CRITICS = {
    "Mepol": partial(Mepol, learning_rate=1e-3, **SMALL_BATCH),
    "HMepol-importance": partial(HMepol, gradient="importance", max_gradient_steps=2, **SMALL_BATCH),
    "RecurrentTRPO": partial(RecurrentTRPO, n_steps=50, cg_max_steps=2),
    "SnnSkills": partial(SnnSkills, n_steps=50, n_skills=2, cg_max_steps=2),
}
ALGORITHMS = ACTOR_CRITICS | {"DQN": partial(DualHeadDQN, **REPLAY), "TD3": partial(DualHeadTD3, **REPLAY)}


class ModuleExtractor(BaseFeaturesExtractor):
    def __init__(self, observation_space, module=None):
        super().__init__(observation_space, 8)
        self.module = module or th.nn.Linear(gym.spaces.flatdim(observation_space), 8)

    def forward(self, observations):
        return self.module(observations.flatten(1))


def train_and_reload(name, policy, policy_kwargs=None, **env_kwargs):
    env = make_env_batch(make_image_env, 2, is_discrete=name == "DQN", **env_kwargs)
    model = ALGORITHMS[name](policy, env, policy_kwargs=policy_kwargs, seed=0)
    initial_weights = model.policy.parameters_to_vector()
    model.learn(100).save("model")
    assert not np.array_equal(model.policy.parameters_to_vector(), initial_weights)
    loaded, observations = type(model).load("model"), env.reset()
    np.testing.assert_array_equal(*(each.predict(observations, deterministic=True)[0] for each in (model, loaded)))
    return loaded.policy


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize(("shape", "dtype"), [((7, 7, 3), np.uint8), ((3, 9, 9), np.float32), ((9, 9, 3), np.float32)])
def test_cnn_policy_accepts_small_images(name, shape, dtype):
    policy = train_and_reload(name, "CnnPolicy", shape=shape, dtype=dtype)
    assert next(module for module in policy.modules() if isinstance(module, th.nn.Conv2d)).in_channels == 3


@pytest.mark.parametrize("name", ACTOR_CRITICS)
def test_multi_input_policy_accepts_actor_critic_kwargs(name):
    policy_kwargs = {
        "features_extractor_kwargs": {"cnn_output_dim": 11}, "share_features_extractor": False, "ortho_init": False,
        "net_arch": {"pi": [8], "vf": [6]}, "log_std_init": -1.0,
    }  # fmt: skip
    policy = train_and_reload(name, "MultiInputPolicy", policy_kwargs, is_dict=True)
    assert {11, 8, 6} <= {module.out_features for module in policy.modules() if isinstance(module, th.nn.Linear)}


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize(
    "policy_kwargs",
    [
        {"optimizer_kwargs": {"foreach": True, "weight_decay": 1e-4, "eps": 1e-7}, "net_arch": [np.int64(8)]},
        {"optimizer_class": th.optim.RMSprop, "activation_fn": th.nn.ELU, "features_extractor_class": ModuleExtractor},
    ],
)
def test_common_policy_kwargs_are_accepted(name, policy_kwargs):
    policy = train_and_reload(name, "MlpPolicy", policy_kwargs, dtype=np.float32)
    optimizer = policy.critic.optimizer if name == "TD3" else policy.optimizer
    assert isinstance(optimizer, policy_kwargs.get("optimizer_class", th.optim.Optimizer))
    expected_decay = policy_kwargs.get("optimizer_kwargs", {}).get("weight_decay", 0)
    assert optimizer.param_groups[0]["weight_decay"] == expected_decay


def test_image_skills_run_under_a_manager():
    make_env = partial(make_image_env, shape=(7, 7, 3))
    ALGORITHMS["SnnSkills"]("CnnPolicy", make_env_batch(make_env, 2)).learn(100).save("skills")
    assert evaluate_skills("skills.zip", make_env, np.int64(2), seed=np.int64(0)).tracks.shape == (2, 2, 20, 8)
    task = SkillWrapper(make_env_batch(make_env, 2), "skills.zip", np.int64(5))
    task.reset()
    assert [info["skill_steps"] for info in task.step(np.array([0, 1]))[3]] == [5, 5]


def test_dual_head_networks_round_trip():
    observations, actions = th.linspace(-1, 1, 12).view(4, 3), th.ones(4, 1)
    q_net = DualHeadDQN("MlpPolicy", gym.wrappers.DiscretizeAction(gym.make("Pendulum-v1"), 3), buffer_size=9).q_net
    critic = DualHeadTD3("MlpPolicy", "Pendulum-v1", buffer_size=9).critic
    for network, inputs in ((q_net, [observations]), (critic, [observations, actions])):
        network.save("network.pth")
        th.testing.assert_close(type(network).load("network.pth", "cpu")(*inputs), network(*inputs))


def make_hierarchy():
    task = SkillWrapper(make_env_batch(make_walk, 1), SnnSkills("MlpPolicy", make_walk(), n_skills=2), 5)
    return Hierarchy(PPO("MlpPolicy", task))


@pytest.mark.parametrize(
    "make_model",
    [*(partial(algorithm, "MlpPolicy", make_walk) for algorithm in (HMepol, RecurrentTRPO, SnnSkills)), make_hierarchy],
)
def test_consecutive_stateless_predictions_raise(make_model):
    model, observation = make_model(), np.zeros(2, np.float32)
    for _ in range(2):
        model.predict(observation, model.predict(observation)[1])
        model.predict(observation, episode_start=True)
    model.predict(observation)
    with pytest.raises(ValueError, match=r"model.predict\(observation, state, episode_start\)"):
        model.predict(observation)


def test_history_agent_names_its_class_when_misused():
    agent = warm_start(TRPO, HMepol("MlpPolicy", make_walk), make_walk, n_steps=4)
    agent.save("agent")
    with pytest.raises(TypeError, match="recurrent state"):
        agent.policy.predict_values(th.zeros(1, agent.policy.latent_dim))
    with pytest.raises(TypeError, match=r"RecurrentTRPO\.load"):
        TRPO.load("agent", make_walk()).learn(1)
    with pytest.raises(ValueError, match=r"RecurrentTRPO\.load\('agent'\)"):
        load_explorer("agent")
    assert type(warm_start(TRPO, "agent", make_walk)) is type(agent)


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize(("explorer_class", "algorithm"), [(Mepol, TRPO), (Mepol, PPO), (HMepol, TRPO)])
def test_transfer_copies_a_supplied_module(explorer_class, algorithm, is_frozen):
    module = th.nn.Linear(2, 8).requires_grad_(not is_frozen)
    policy_kwargs = {"features_extractor_class": ModuleExtractor, "features_extractor_kwargs": {"module": module}}
    explorer = explorer_class("MlpPolicy", make_walk, policy_kwargs=policy_kwargs, seed=0, **SMALL_BATCH).learn(300)
    expected_weights = explorer.policy.parameters_to_vector()
    evaluate = partial(evaluate_exploration, env=make_walk, n_groups=1, trajectory_length=20, seed=0)

    SkillWrapper(make_walk(), [explorer], 2)
    agent = warm_start(
        algorithm, explorer, partial(make_walk, reward=1), n_steps=8, seed=0, policy_kwargs=policy_kwargs
    )
    assert evaluate(agent) == evaluate(explorer)
    tuned_module = agent.learn(256).policy.features_extractor.extractor.module
    assert th.equal(tuned_module.weight, module.weight) == is_frozen
    assert not th.equal(agent.policy.action_net.weight, explorer.policy.action_net.weight)
    np.testing.assert_array_equal(explorer.policy.parameters_to_vector(), expected_weights)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"policy_kwargs": {"log_std_init": -2}}, "log_std_init"),
        ({"policy_kwargs": {"normalize_images": False}}, "normalize_images"),
        ({"policy_kwargs": {"history_size": 8}}, "history_size"),
        ({"policy_kwargs": {"net_arch": [8]}}, "net_arch"),
        ({"rollout_buffer_class": RolloutBuffer}, "rollout_buffer_class"),
    ],
)
def test_warm_start_rejects_arguments_without_effect(kwargs, message):
    with pytest.raises(ValueError, match=message):
        warm_start(TRPO, HMepol("MlpPolicy", make_walk), make_walk, **kwargs)
