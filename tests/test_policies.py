import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_maxent.common.policies import MlpHistoryPolicy, MlpPolicy
from sb3_maxent.common.scaling import Scaler
from sb3_maxent.common.sequences import Sequences
from sb3_maxent.optim.soap import Soap
from sb3_maxent.rollout.actors import ActionSampler
from sb3_maxent.spaces.actions import draw_noise

OBSERVATION_SPACE = spaces.Box(-np.inf, np.inf, (3,))
ACTION_SPACE = spaces.Box(np.float32([0, -10]), np.float32([1, 30]))


def make_random_policy(policy_class=MlpHistoryPolicy, action_space=ACTION_SPACE, **kwargs):
    th.manual_seed(0)
    policy = policy_class(OBSERVATION_SPACE, action_space, lambda _: 1e-3, **kwargs)
    policy.action_net.weight.data.normal_(0, 0.1)
    policy.update_scaling(Sequences(3 + 2 * th.randn(9, 4, 3), None, th.zeros(9, 4, dtype=th.bool)))
    return policy


def sample_step(sampler, observations, states, noise=None):
    noise = th.zeros(len(states), 2) if noise is None else noise
    return sampler(observations, states, noise, th.zeros(len(states), 0, dtype=th.bool))


@settings(max_examples=12)
@given(
    st.sampled_from(["gru", "lstm", "mlp"]),
    st.sampled_from([th.nn.ReLU, th.nn.Tanh, th.nn.Sigmoid, th.nn.GELU]),
    st.integers(1, 5),
    st.integers(0, 1000),
)
def test_sampler_predict_and_unroll_agree(encoder, activation, n_envs, seed):
    policy = make_random_policy(encoder=encoder, activation_fn=activation)
    generator = np.random.default_rng(seed)
    observations, episode_starts = generator.normal(3, 9, (12, n_envs, 3)), generator.random((12, n_envs)) < 0.2
    sequences = Sequences(th.tensor(observations), th.zeros(n_envs, policy.state_dim), th.tensor(episode_starts))
    expected = policy.action_parameters(policy.unroll(sequences)).detach().view(12, n_envs, 4).numpy()

    sampler, states, state = ActionSampler(policy), sequences.initial_state, None
    for step in range(12):
        states = states * ~sequences.episode_starts[step, :, None]
        *_, parameters, states = sample_step(sampler, sequences.observations[step], states)
        np.testing.assert_allclose(parameters, expected[step], atol=2e-4)
        actions, state = policy.predict(observations[step], state, episode_starts[step], deterministic=True)
        np.testing.assert_allclose(actions, expected[step, :, :2].clip(ACTION_SPACE.low, ACTION_SPACE.high), atol=2e-4)


@pytest.mark.parametrize("space", [spaces.Discrete(5, seed=0), spaces.MultiDiscrete([3, 4], seed=0)])
def test_one_hot_observations_are_traced(space):
    policy = MlpPolicy(space, ACTION_SPACE, lambda _: 1e-3)
    policy.action_net.weight.data.normal_(0, 0.1)
    sampler = ActionSampler(policy)
    for observations in th.tensor(np.array([[space.sample() for _ in range(6)] for _ in range(4)])):
        expected = policy.action_parameters(policy.embed(observations)).detach()
        np.testing.assert_allclose(sample_step(sampler, observations, th.zeros(6, 0))[3], expected, atol=1e-4)
    assert sampler.graph.is_replaying


def test_numpy_extractor_runs_at_every_step():
    class NumpySineExtractor(FlattenExtractor):
        def forward(self, observations):
            return th.as_tensor(np.sin(observations.numpy()))

    policy = make_random_policy(MlpPolicy, features_extractor_class=NumpySineExtractor)
    sampler = ActionSampler(policy)
    for observations in th.randn(4, 5, 3):
        expected = policy.action_parameters(policy.embed(observations)).detach()
        np.testing.assert_array_equal(sample_step(sampler, observations, th.zeros(5, 0))[3], expected)


def test_initial_distribution_matches_action_bounds():
    policy = MlpPolicy(OBSERVATION_SPACE, ACTION_SPACE, lambda _: 1e-3, log_std_init=0.0)
    normal = policy.get_distribution(th.randn(1, 3)).distribution
    np.testing.assert_allclose(normal.mean.detach(), [[0.5, 10]])
    np.testing.assert_allclose(normal.stddev.detach(), [[0.5, 20]], rtol=1e-6)


def test_float32_max_bound_is_treated_as_unbounded():
    float_max = np.finfo(np.float32).max
    space = spaces.Box(np.float32([-float_max, 5, -float_max]), np.float32([float_max, float_max, 5]))
    policy = MlpPolicy(OBSERVATION_SPACE, space, lambda _: 1e-3, log_std_init=0.0)
    normal = policy.get_distribution(th.randn(1, 3)).distribution
    np.testing.assert_allclose(th.cat([normal.mean, normal.stddev]).detach(), [[0, 6, 4], [1, 1, 1]])


@pytest.mark.parametrize(
    "space", [ACTION_SPACE, spaces.Discrete(4), spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)]
)
def test_sampled_actions_match_policy_distribution(space):
    policy = make_random_policy(MlpPolicy, space)
    policy.action_net.weight.data /= 4  # Keeps every action's probability well below 1.
    parameters = policy.action_parameters(policy.embed(th.full((40_000, 3), 7.0))).detach()
    noise = th.from_numpy(draw_noise(space, np.random.default_rng(0), 40_000))
    actual = sample_step(ActionSampler(policy), th.full((40_000, 3), 7.0), th.zeros(40_000, 0), noise)[1].numpy()
    expected = policy.distribution(parameters).sample().detach()
    tolerance = 0.03 * expected.float().std(0).numpy()
    assert (abs(actual.mean(0) - expected.numpy().mean(0)) < tolerance).all()
    assert (abs(actual.std(0) - expected.numpy().std(0)) < tolerance).all()


def test_scaler_accumulates_batches_and_keeps_unit_gain_for_constants():
    values = th.randn(300, 3) * th.tensor([1e-4, 1e4, 0]) + th.tensor([0, 5e4, 0.3])
    scaler = Scaler((3,))
    for batch in values.split([200, 1, 99]):
        scaler.update(batch)
    np.testing.assert_allclose(scaler(values).mean(0), 0, atol=1e-4)
    np.testing.assert_allclose(scaler(values).std(0, correction=0), [1, 1, 0], atol=1e-4)
    assert scaler.gain[2] == 1


def test_soap_converges_on_correlated_inputs():
    def compute_final_error(optimizer_class, correlated):
        th.manual_seed(0)
        rotation = th.linalg.qr(th.randn(8, 8)).Q
        mixing_matrix = th.diag(th.logspace(0, -1.5, 8)) @ (rotation if correlated else th.eye(8))
        true_weights, layer = 0.1 * mixing_matrix.inverse() @ th.randn(8, 4), th.nn.Linear(8, 4)
        optimizer = optimizer_class(layer.parameters(), betas=(0.7, 0.9))
        for step in range(300):
            optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / 300)
            inputs = th.randn(64, 8) @ mixing_matrix
            optimizer.zero_grad()
            (layer(inputs) - inputs @ true_weights - 0.1 * th.randn(64, 4)).square().mean().backward()
            optimizer.step()
        return (layer(inputs) - inputs @ true_weights).square().mean().item()

    assert (
        compute_final_error(Soap, True)
        < 2 * compute_final_error(th.optim.Adam, False)
        < compute_final_error(th.optim.Adam, True) / 4
    )


def test_ppo_rejects_history_policy():
    with pytest.raises(TypeError, match="needs its recurrent state"):
        PPO(MlpHistoryPolicy, "Pendulum-v1").learn(1)
