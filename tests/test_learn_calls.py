"""What `learn()` honours: action masks and bounds, policy subclasses, hooks, short calls and interrupts."""

import itertools
from copy import deepcopy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from conftest import get_weights
from gymnasium import spaces
from image_envs import make_image_env
from random_walk_envs import make_walk
from sb3_contrib import TRPO, MaskablePPO
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch.optim.optimizer import register_optimizer_step_post_hook

from sb3_maxent import (
    DualHeadDQN,
    HMepol,
    Mepol,
    RecurrentTRPO,
    SkillWrapper,
    SnnSkills,
    evaluate_exploration,
    evaluate_skills,
    make_env_batch,
    warm_start,
)
from sb3_maxent.common.policies import MlpPolicy
from sb3_maxent.mepol.advantage_estimation import compute_advantages

SMALL_BATCH = {"n_trajectories": 10, "trajectory_length": 20, "seed": 0}


class MaskedEnv(gym.Env):
    """The observation counts steps. One choice of the first action entry, which depends on it, is illegal."""

    observation_space, max_episode_steps = spaces.Box(0, 20, (1,)), 20

    def __init__(self, action_space):
        self.action_space = action_space
        self.choice_count = 3 if isinstance(action_space, spaces.Discrete) else 2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.float32([0]), {}

    def action_masks(self):
        return np.arange(3 if isinstance(self.action_space, spaces.Discrete) else 4) != self.count % self.choice_count

    def step(self, action):
        assert np.ravel(action)[0] != self.count % self.choice_count, "The action is illegal."
        self.count += 1
        return np.float32([self.count]), float(np.ravel(action)[-1]), False, self.count == 20, {}


@pytest.mark.parametrize("action_space", [spaces.Discrete(3), spaces.MultiDiscrete([2, 2]), spaces.MultiBinary(2)])
def test_action_masks_are_applied_everywhere(action_space):
    make_env = partial(MaskedEnv, action_space)
    vector_env = gym.vector.SyncVectorEnv([make_env] * 5)
    explorers = [
        Mepol("MlpPolicy", vector_env, **SMALL_BATCH).learn(400),
        HMepol("MlpPolicy", make_env, gradient="importance", max_gradient_steps=2, **SMALL_BATCH).learn(400),
    ]
    agents = [warm_start(TRPO, explorer, make_env, n_steps=8, cg_max_steps=2).learn(256) for explorer in explorers]
    skills = SnnSkills("MlpPolicy", make_env, n_skills=2, cg_max_steps=2).learn(1)
    for model in (None, *explorers, *agents, MaskablePPO("MlpPolicy", make_env())):
        evaluate_exploration(model, make_env, 1, k=3)
    evaluate_skills(skills, make_env, 2)
    for task, choice in (
        (SkillWrapper(make_env(), skills, 9), 0),
        (SkillWrapper(make_env_batch(make_env, 1), skills, 9), [0]),
    ):
        task.reset()
        task.step(choice)

    env = make_env()
    observations, masks = np.tile(env.reset()[0], (200, 1)), np.tile(env.action_masks(), (200, 1))
    for model in (*explorers, *agents, skills):
        unmasked, masked = (model.predict(observations, None, True, action_masks=m)[0] for m in (None, masks))
        assert masked.reshape(200, -1)[:, 0].min() == 1 and unmasked.reshape(200, -1)[:, 0].min() == 0


def test_masked_updates_start_from_the_collecting_policy():
    model = Mepol("MlpPolicy", partial(MaskedEnv, spaces.Discrete(3)), learning_rate=0, **SMALL_BATCH)
    assert model.learn(200, log_interval=None).logger.name_to_value["train/kl"] == pytest.approx(0, abs=1e-6)


def test_algorithm_without_mask_support_warns():
    with pytest.warns(UserWarning, match="DualHeadDQN ignores action_masks"):
        DualHeadDQN("MlpPolicy", MaskedEnv(spaces.Discrete(3)), buffer_size=9).learn(0)


@pytest.mark.filterwarnings("ignore:.*placeholders")
@pytest.mark.parametrize(("bound", "expected_std"), [(np.inf, 1.1), (100, 1.1), (1e4, 1.1), (30, 33)])
def test_initial_action_scale(bound, expected_std):
    def make_env():
        return gym.wrappers.TransformAction(make_walk(), lambda action: action, spaces.Box(-bound, bound, (2,)))

    explorer = Mepol("MlpPolicy", make_env, learning_rate=0, **SMALL_BATCH).learn(200)
    for model in (explorer, warm_start(TRPO, explorer, make_env)):
        std = model.policy.get_distribution(th.zeros(1, 2)).distribution.stddev
        assert std[0].tolist() == pytest.approx([expected_std] * 2, rel=0.01)
    assert np.isfinite(evaluate_exploration(None, make_env, 1).entropy)


class PredictOverride(MlpPolicy):
    def predict(self, *args, **kwargs):
        actions, state = super().predict(*args, **kwargs)
        return np.abs(actions), state


class HeadOverride(MlpPolicy):
    def head(self, latent):
        return super().head(latent) + 0.3


class GaussianOverride(MlpPolicy):
    def gaussian(self, action_parameters):
        mean, log_std = super().gaussian(action_parameters)
        return mean + 0.5, log_std - 3


@pytest.mark.parametrize("policy_class", [PredictOverride, HeadOverride, GaussianOverride, MlpPolicy])
def test_collection_runs_subclasses_and_hooks_as_predict_does(policy_class):
    actions = []

    def make_env():
        return gym.wrappers.TransformAction(make_walk(), lambda action: actions.append(action) or action, None)

    model = Mepol(policy_class, make_env, learning_rate=0, seed=0).learn(1)
    if policy_class is MlpPolicy:
        model.policy.action_net.register_forward_hook(lambda module, inputs, outputs: outputs + 0.3)
    actions.clear()
    log = model.learn(1, log_interval=None).logger.name_to_value
    predicted_mean = model.predict(np.zeros((4000, 2), np.float32))[0].mean()
    assert predicted_mean > 0.15 and np.mean(actions) == pytest.approx(predicted_mean, abs=0.07)
    assert log["train/kl"] == pytest.approx(0, abs=1e-5)


def test_short_calls_overrun_little_and_continue_their_trajectories():
    model = HMepol("MlpPolicy", partial(make_walk, 200), seed=0)
    step_counts = [model.learn(1000, reset_num_timesteps=False).num_timesteps for _ in range(5)]
    assert step_counts == [2050, 4100, 6150, 8200, 10_000] and model._n_updates == 5
    assert [episode["l"] for episode in model.ep_info_buffer] == [200] * 50
    assert Mepol("MlpPolicy", make_walk(200)).learn(1000).num_timesteps == 2200


def test_changes_between_calls_take_effect():
    actions = []
    env = gym.wrappers.TransformAction(make_walk(200), lambda action: actions.append(action) or action, None)
    model = Mepol("MlpPolicy", env, learning_rate=0, seed=0).learn(1)
    model.policy.action_net = deepcopy(model.policy.action_net)
    model.policy.action_net.bias.data += 0.5
    actions.clear()
    model.learn(1)
    assert np.mean(actions) > 0.2

    model = Mepol("MlpPolicy", partial(make_walk, 200), seed=0)
    step_count = model.learn(1000).learn(1000, reset_num_timesteps=False).num_timesteps
    model.trajectory_length = 20
    assert model.learn(1000, reset_num_timesteps=False).num_timesteps >= step_count + 1000


def test_unfinished_trajectory_bootstraps_its_last_value():
    advantages = compute_advantages(np.array([[1.0], [2.0]]), np.zeros((2, 1)), 0.5, 1.0, np.array([8.0]))
    assert advantages.ravel().tolist() == [1 + 0.5 * 2 + 0.25 * 8, 2 + 0.5 * 8]


def test_many_calls_learn_as_one_does(training_seed):
    whole, split = (Mepol("MlpPolicy", make_walk, seed=training_seed) for _ in range(2))
    whole.learn(20_000)
    rates = [split.learn(2000, None, None, None, False).logger.name_to_value["train/learning_rate"] for _ in range(10)]
    assert rates == sorted(rates, reverse=True) and rates[-1] > 0.3 * rates[0]
    random, expected, entropy = (evaluate_exploration(m, make_walk, 6, seed=0).entropy for m in (None, whole, split))
    assert entropy - random > 0.8 * (expected - random) > 1


@pytest.mark.parametrize("interrupted_step", [3, 15, 23, 35])
def test_resuming_after_an_interrupted_update_is_exact(interrupted_step):
    model, counter = HMepol("MlpPolicy", make_walk, **SMALL_BATCH), itertools.count(1)

    def interrupt_once(*_):
        if next(counter) == interrupted_step:
            raise KeyboardInterrupt

    with register_optimizer_step_post_hook(interrupt_once), pytest.raises(KeyboardInterrupt):
        model.learn(800)
    model.save("interrupted")
    resumed = HMepol.load("interrupted", make_walk)
    resumed.learn(800 - resumed.num_timesteps, reset_num_timesteps=False)
    np.testing.assert_array_equal(
        get_weights(resumed), get_weights(HMepol("MlpPolicy", make_walk, **SMALL_BATCH).learn(800))
    )


def test_small_policy_trains_on_one_thread_and_restores_the_count(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    original_count, counts = th.get_num_threads(), set()
    th.set_num_threads(2)
    try:
        models = Mepol("MlpPolicy", make_walk, **SMALL_BATCH), RecurrentTRPO("MlpPolicy", make_walk, n_steps=4)
        for model in (*models, DualHeadDQN("MlpPolicy", "CartPole-v1", buffer_size=9)):
            model.learn(1, lambda *_: counts.add(th.get_num_threads()) or True)
        assert (counts, th.get_num_threads()) == ({1}, 2)
    finally:
        th.set_num_threads(original_count)


@pytest.mark.parametrize(
    ("policy", "env_kwargs", "wrap"),
    [
        ("MultiInputPolicy", {"shape": (8, 8, 3), "is_dict": True}, partial(VecNormalize, norm_obs_keys=["position"])),
        ("CnnPolicy", {}, lambda env: VecFrameStack(VecNormalize(env), 4, channels_order="first")),
    ],
)
def test_image_features_are_those_before_vec_normalize(policy, env_kwargs, wrap):
    def measure_first_entropy(env):
        model = Mepol(policy, env, n_trajectories=5, trajectory_length=30, seed=0)
        return model.learn(1, log_interval=None).logger.name_to_value["entropy/mean"]

    wrapped, plain = (make_env_batch(make_image_env, 5, **env_kwargs) for _ in range(2))
    assert measure_first_entropy(wrap(wrapped)) == pytest.approx(measure_first_entropy(plain), abs=1e-3)


def test_default_batch_shrinks_for_wide_observations():
    def make_env():
        return gym.wrappers.TransformObservation(make_walk(400), lambda x: np.tile(x, 1880), spaces.Box(-9, 9, (3760,)))

    assert Mepol("MlpPolicy", make_env, group_size=5).n_envs == 5
