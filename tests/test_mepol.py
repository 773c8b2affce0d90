from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from conftest import get_weights
from hypothesis import given
from hypothesis import strategies as st
from random_walk_envs import Walk, make_walk
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from sb3_maxent import AlphaMepol, EnvClass, HMepol, Mepol, evaluate_exploration, make_env_batch
from sb3_maxent.mepol.advantage_estimation import compute_advantages
from sb3_maxent.mepol.importance_gradient import Reweighter
from sb3_maxent.rollout.actors import prepare_for_update

SLOPE_ENV_ID = "MaxEnt/GridSlope-v0"


def learn_and_get_metrics(model, steps):
    return model.learn(steps, log_interval=None).logger.name_to_value


def compute_entropy_gain(model, env, seed, **kwargs):
    """On Walk, an untrained Gaussian policy already gains up to 0.9 nats over uniform actions."""
    trained, random = (evaluate_exploration(m, env, n_groups=6, seed=seed, **kwargs) for m in (model, None))
    return trained.entropy - random.entropy


def collect_first_batch(model):
    batches = []

    def record_batch(rollout, log, estimate, reward_state, collector, rng):
        prepare_for_update(model.policy, rollout, collector.state)
        batches.append((rollout, estimate))

    model._train = record_batch
    model.learn(1)
    return batches[0]


def test_hmepol_reaches_high_entropy_on_both_members(training_seed):
    model = HMepol("MlpPolicy", SLOPE_ENV_ID, seed=training_seed).learn(400_000)
    result = evaluate_exploration(model, SLOPE_ENV_ID, n_groups=5, seed=training_seed)
    # Random actions score 0.40 and -1.63, and the best published Markov policy 0.51 and 0.52.
    assert result.by_member[0] > 0.7
    assert result.by_member[1] > 0


@pytest.mark.parametrize("encoder", ["gru", "lstm", "mlp"])
def test_each_encoder_increases_entropy(encoder, training_seed):
    model = HMepol("MlpPolicy", make_walk, policy_kwargs={"encoder": encoder}, batch_size=500, seed=training_seed)
    assert compute_entropy_gain(model.learn(30_000), make_walk, training_seed) > 1.5


@pytest.mark.parametrize("algorithm", [Mepol, HMepol])
def test_importance_gradient_increases_entropy(algorithm, training_seed):
    model = algorithm(
        "MlpPolicy", make_walk, gradient="importance", learning_rate=2e-4, max_gradient_steps=5, seed=training_seed
    )
    assert compute_entropy_gain(model.learn(24_000), make_walk, training_seed) > 1.3


class ScaledNoise(gym.Env):
    """
    info["position"] is uniform noise times exp(sign × (action + 1)), and the observation does not reveal sign.

    Over members sign=1 and sign=-1, action 1 maximizes the first entropy, and action -1 the minimum of the two.
    """

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Box(-1, 1, (1,))

    def __init__(self, sign):
        self.sign = sign

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        position = self.np_random.uniform(-1, 1, 1) * np.exp(self.sign * (action + 1))
        return np.zeros(1, np.float32), 0.0, False, False, {"position": position}


def test_alpha_mepol_increases_worst_member_entropy(training_seed):
    def make_env():
        return EnvClass({"common": partial(ScaledNoise, 1), "rare": partial(ScaledNoise, -1)}, [0.8, 0.2])

    shared_kwargs = {"trajectory_length": 20, "entropy_features": "info:position", "seed": training_seed}
    mepol, alpha_mepol = (
        algorithm("MlpPolicy", make_env, n_trajectories=50, batch_size=200, **shared_kwargs).learn(20_000)
        for algorithm in (Mepol, AlphaMepol)
    )
    mean_worst, random_worst, tail_worst = (
        evaluate_exploration(model, make_env, 10, k=5, **shared_kwargs).worst for model in (mepol, None, alpha_mepol)
    )
    assert tail_worst > random_worst + 0.3
    assert tail_worst > mean_worst + 0.6


def test_alpha_mepol_with_alpha_one_equals_mepol():
    mepol, alpha_mepol = (
        Mepol("MlpPolicy", SLOPE_ENV_ID, seed=0),
        AlphaMepol("MlpPolicy", SLOPE_ENV_ID, alpha=1, seed=0),
    )
    np.testing.assert_allclose(get_weights(mepol.learn(1)), get_weights(alpha_mepol.learn(1)), atol=1e-3)


@pytest.mark.parametrize(
    ("tail", "expected_weights"), [("groups", [0.8, 0, 0.2, 0]), ("members", [0.3, 0.3, 0.2, 0.2])]
)
def test_cvar_group_weights(tail, expected_weights):
    model = AlphaMepol("MlpPolicy", None, alpha=0.5, tail=tail, _init_setup_model=False)
    entropies, probabilities = np.array([0.0, 9.0, 1.0, 2.0]), np.array([0.4, 0.4, 0.1, 0.1])
    np.testing.assert_allclose(model._weight_groups(entropies, probabilities, np.array([3, 3, 7, 7])), expected_weights)


@pytest.mark.parametrize("algorithm", [Mepol, HMepol])
def test_gradient_estimators_agree_without_discounting(algorithm, training_seed):
    model = algorithm("MlpPolicy", SLOPE_ENV_ID, n_trajectories=500, trajectory_length=30, k=20, seed=training_seed)
    model.policy.action_net.weight.data.normal_(0, 0.02)
    (rollout, groups), policy = collect_first_batch(model), model.policy

    def compute_flat_gradient(log_probs, grad_outputs):
        parameters = list(policy.parameters())
        gradients = th.autograd.grad(log_probs, parameters, grad_outputs, retain_graph=True, allow_unused=True)
        return th.cat([gradient.ravel() for gradient in gradients if gradient is not None])

    estimate = Reweighter(rollout, groups, model._make_group_weighting(groups)).evaluate_policy(policy)
    returns = compute_advantages(groups.compute_rewards().reshape(rollout.shape), np.zeros(rollout.shape), 1, 1).ravel()
    advantages, weights = returns - returns.mean(), np.where(rollout.member_ids.ravel() == 0, 0.8, 0.2)
    importance_gradient = compute_flat_gradient(estimate.log_probs, estimate.grad_outputs)
    advantage_gradient = compute_flat_gradient(estimate.log_probs, th.tensor(advantages * weights).float())
    assert estimate.kl == pytest.approx(0, abs=1e-4)
    assert th.cosine_similarity(importance_gradient, advantage_gradient, dim=0) > 0.7


@given(st.integers(0, 1000), st.floats(0, 1), st.floats(0, 1))
def test_advantages_are_discounted_sums_of_td_errors(seed, gamma, gae_lambda):
    rewards, values = np.random.default_rng(seed).normal(size=(2, 6, 1))
    td_errors = [rewards[t] + gamma * (values[t + 1] if t < 5 else 0) - values[t] for t in range(6)]
    expected = [sum((gamma * gae_lambda) ** (u - t) * td_errors[u] for u in range(t, 6)) for t in range(6)]
    np.testing.assert_allclose(compute_advantages(rewards, values, gamma, gae_lambda), expected, atol=1e-12)


def test_importance_steps_backtrack_to_the_kl_limit(training_seed):
    model = Mepol("MlpPolicy", make_walk, gradient="importance", learning_rate=0.01, target_kl=0.05, seed=training_seed)
    metrics = learn_and_get_metrics(model, 1)
    assert 0 < metrics["train/kl"] <= 0.05
    assert metrics["train/backtracks"] > 0
    assert 1 <= metrics["train/gradient_steps"] < 30


def test_importance_step_is_reverted_when_backtracking_fails():
    model = Mepol("MlpPolicy", make_walk, gradient="importance", learning_rate=1e30, seed=0)
    initial_weights = get_weights(model)
    assert learn_and_get_metrics(model, 1)["train/gradient_steps"] == 0
    np.testing.assert_array_equal(get_weights(model), initial_weights)
    assert not model.policy.optimizer.state


def test_advantage_update_satisfies_kl_limit(training_seed):
    metrics = learn_and_get_metrics(
        Mepol("MlpPolicy", make_walk, learning_rate=1.0, target_kl=0.01, seed=training_seed), 1
    )
    assert metrics["train/backtracks"] > 0
    assert metrics["train/kl"] <= 0.01 + 1e-6


@pytest.mark.parametrize("gradient", ["advantage", "importance"])
def test_extrinsic_reward_does_not_affect_weights(gradient):
    def train_model(reward):
        env = partial(make_walk, reward=reward)
        return HMepol("MlpPolicy", env, n_trajectories=10, gradient=gradient, max_gradient_steps=2, seed=0).learn(1200)

    np.testing.assert_array_equal(get_weights(train_model(0)), get_weights(train_model(100)))


def test_feature_scale_offsets_entropy_and_preserves_weights():
    # Powers of two scale floats exactly.
    unscaled, scaled = (HMepol("MlpPolicy", partial(make_walk, scale=s), seed=0) for s in ((1, 1), (2**12, 2**-9)))
    entropy_offset = (
        learn_and_get_metrics(scaled, 6000)["entropy/mean"] - learn_and_get_metrics(unscaled, 6000)["entropy/mean"]
    )
    assert entropy_offset == pytest.approx(3 * np.log(2))
    np.testing.assert_array_equal(get_weights(unscaled), get_weights(scaled))


def test_selected_feature_entropy_increases(training_seed):
    model = Mepol("MlpPolicy", make_walk, entropy_features=[1], seed=training_seed).learn(20_000)
    assert compute_entropy_gain(model, make_walk, training_seed, entropy_features=[1]) > 0.9


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: make_walk(end_beyond=0.1),
        lambda: make_vec_env(make_walk, 3, env_kwargs={"end_beyond": 0.1}),
        lambda: make_vec_env(make_walk, 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}),
        lambda: VecNormalize(make_env_batch(make_walk, 64)),
        lambda: VecFrameStack(VecNormalize(make_env_batch(make_walk, 20)), 2),
        lambda: make_env_batch(make_walk, 7, members=["a", "b", "c"], end_beyond=0.1),
    ],
    ids=["one env", "variable length", "subprocesses", "normalized", "stacked", "unpinnable members"],
)
def test_entropy_increases_for_each_env_type(make_env, training_seed):
    env = make_env()
    model = Mepol("MlpPolicy", env, n_trajectories=20, batch_size=200, seed=training_seed).learn(8000)
    assert compute_entropy_gain(model, env, training_seed) > 1.2
    env.close()


def test_batch_is_independent_of_env_count():
    single_env_batch, multi_env_batch = (
        collect_first_batch(HMepol("MlpPolicy", make_env_batch(make_walk, n), n_trajectories=10, seed=0))
        for n in (1, 5)
    )
    np.testing.assert_array_equal(single_env_batch[0].observations, multi_env_batch[0].observations)


def test_learn_logs_member_entropies_and_unpins_members(training_seed):
    env = EnvClass({"wide": make_walk, "narrow": partial(make_walk, scale=(0.1, 0.1))}, [0.9, 0.1])
    metrics = learn_and_get_metrics(AlphaMepol("MlpPolicy", env, alpha=0.2, n_trajectories=10, seed=training_seed), 1)
    wide, narrow = metrics["entropy/member_wide"], metrics["entropy/member_narrow"]
    assert wide - narrow == pytest.approx(2 * np.log(10), abs=1.5)
    assert metrics["entropy/worst"] == narrow
    assert metrics["entropy/mean"] == pytest.approx(0.9 * wide + 0.1 * narrow)
    assert metrics["entropy/cvar"] == pytest.approx((wide + narrow) / 2)
    assert {env.reset()[1]["member"] for _ in range(200)} == {0, 1}


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"k": 200, "group_size": 5}, "k=200 is too large.*below 200"),
        ({"alpha": 0}, r"alpha=0.*\(0, 1\]"),
        ({"alpha": 1.5}, "alpha=1.5"),
        ({"n_trajectories": 3}, "n_trajectories=3.*at least 5"),
        ({"gradient": "adam"}, "gradient='adam'"),
        ({"learning_rate": "1e-3"}, "learning_rate='1e-3'"),
        ({"gamma": float("nan")}, "gamma=nan"),
        ({"entropy_features": [2]}, "indices from 0 to 1"),
        ({"entropy_features": []}, "selects nothing"),
        ({"entropy_features": "position"}, "info:<key>"),
        ({"entropy_features": "info:speed"}, "only the keys.*position"),
        ({"entropy_features": lambda observation: observation[:2]}, "one row for each"),
        ({"entropy_features": lambda observations: observations * np.nan}, "finite"),
        ({"env": Walk}, "no episode limit"),
        ({"env": Walk()}, "trajectory_length"),
        ({"policy": "MlpLstmPolicy"}, "MlpHistoryPolicy"),
        ({"policy": "MlpHistoryPolicy", "policy_kwargs": {"encoder": "rnn"}}, "encoder='rnn'"),
    ],
)
def test_invalid_arguments_raise_value_error(kwargs, message):
    with pytest.raises(ValueError, match=message):
        AlphaMepol(**{"policy": "MlpPolicy", "env": make_walk, **kwargs}).learn(1)


def test_nan_observation_preserves_weights_of_last_update():
    def make_model(nan_at):
        return HMepol("MlpPolicy", partial(make_walk, nan_at=nan_at), n_trajectories=5, learning_rate=0.01, seed=0)

    model = make_model(nan_at=90)
    with pytest.raises(ValueError, match="NaN"):
        model.learn(1000)
    np.testing.assert_array_equal(get_weights(model), get_weights(make_model(None).learn(400)))


def test_interrupted_update_is_rolled_back():
    model = Mepol("MlpPolicy", gym.make(SLOPE_ENV_ID), trajectory_length=20, n_trajectories=10, seed=0).learn(200)
    initial_weights = get_weights(model)

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    model.policy.optimizer.register_step_post_hook(raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.learn(200)
    np.testing.assert_array_equal(get_weights(model), initial_weights)
