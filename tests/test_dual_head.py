"""Dual-head DQN and TD3, and the swing-up cart-pole."""

import copy
import math

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from conftest import get_weights
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN, TD3
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import FakeImageEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch.nn.functional import mse_loss
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from sb3_maxent import DualHeadDQN, DualHeadExtractor, DualHeadTD3
from sb3_maxent.envs import swing_up
from sb3_maxent.optim import captured_graph

SWING_UP_ID = "MaxEnt/SwingUp-v0"
BOTH_ALGORITHMS = pytest.mark.parametrize(
    ("algorithm", "env"), [(DualHeadDQN, "CartPole-v1"), (DualHeadTD3, "Pendulum-v1")]
)


def make_model(algorithm, env, policy_kwargs=(), **kwargs):
    settings = {"learning_starts": 20, "batch_size": 16, "seed": 0, "buffer_size": 5000, **kwargs}
    return algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [16, 16], **dict(policy_kwargs)}, **settings)


def flatten_parameters(*modules):
    return th.nn.utils.parameters_to_vector(p for module in modules for p in module.parameters()).detach()


def get_component_weights(model):
    names = ("features_extractor", "q_head", "state_head")
    return [flatten_parameters(*(getattr(network, name) for network in model.policy.networks)) for name in names]


def detect_weight_changes(model, update):
    before = get_component_weights(model)
    update()
    return [not th.equal(old, new) for old, new in zip(before, get_component_weights(model), strict=True)]


@BOTH_ALGORITHMS
def test_each_loss_does_not_update_the_other_head(algorithm, env):
    model = make_model(algorithm, env).learn(40)
    assert isinstance(model, DQN | TD3)
    batch = model.replay_buffer.sample(16)[:5]
    assert detect_weight_changes(model, lambda: model._run_td_update(*batch)) == [True, True, False]
    assert detect_weight_changes(model, lambda: model._prediction_step(th.ones(1), *batch[:3])) == [True, False, True]


@BOTH_ALGORITHMS
def test_pretraining_ends_after_pretrain_updates_across_save_and_load(algorithm, env):
    model = make_model(algorithm, env, schedule="pretrain", pretrain_updates=30)
    assert detect_weight_changes(model, lambda: model.learn(40)) == [True, False, True]
    model.save("model")
    model = algorithm.load("model", gym.make(env))
    assert detect_weight_changes(model, lambda: model.learn(9, reset_num_timesteps=False)) == [True, False, True]
    assert model.is_pretraining
    assert not model.learn(1, reset_num_timesteps=False).is_pretraining
    assert all(map(th.equal, *model._weight_pairs))
    assert detect_weight_changes(model, lambda: model.learn(40)) == [True, True, False]
    with pytest.warns(UserWarning, match="changed the trunk"):
        model.predict_next_state(model.observation_space.sample(), model.action_space.sample())


def test_pretraining_actions_are_uniform_and_predict_is_deterministic(training_seed):
    model = make_model(DualHeadTD3, "Pendulum-v1", seed=training_seed, schedule="pretrain").learn(300)
    assert model.replay_buffer.actions[20:300].std() == pytest.approx(3**-0.5, abs=0.07)
    assert len({model.predict(np.ones(3))[0].item() for _ in range(3)}) == 1


def test_td_loss_uses_double_dqn_target():
    model = make_model(DualHeadDQN, "CartPole-v1", gamma=0.5, device="cpu")
    for network, values in ((model.q_net, [1.0, 2.0]), (model.q_net_target, [10.0, 4.0])):
        network.q_head.weight.data.zero_()
        network.q_head.bias.data = th.tensor(values)
    states, actions = th.zeros(2, 4), th.tensor([[0], [1]])
    dones, rewards = th.tensor([[0.0], [1.0]]), th.tensor([[3.0], [7.0]])
    loss, _ = model._compute_td_loss(th.tensor([model.gamma]), states, actions, states, dones, rewards)
    # The online argmax is action 1, so the target uses Q_target = 4 instead of the maximum, 10.
    assert loss.item() == ((1 - (3 + 0.5 * 4)) ** 2 + (2 - 7) ** 2) / 2


def test_prediction_gradient_matches_weighted_mse():
    model = make_model(DualHeadTD3, "Pendulum-v1", prediction_weight=3.0).learn(30)
    states, actions, next_states = model.replay_buffer.sample(16)[:3]
    target = model.policy.compute_scaled_change(states, next_states)
    loss = sum(mse_loss(network.compute_state_change(states, actions), target) for network in model.policy.networks)
    weight = model.policy.networks[1].features_extractor.layers[0].weight
    [expected] = th.autograd.grad(3 * loss, weight)
    assert model._prediction_step(th.tensor([3.0]), states, actions, next_states) == pytest.approx(loss.item())
    th.testing.assert_close(weight.grad, expected)


@pytest.mark.parametrize(
    ("algorithm", "env", "kwargs"),
    [
        (DualHeadDQN, "Acrobot-v1", {"max_grad_norm": 0.1}),
        (DualHeadDQN, "Acrobot-v1", {"policy_kwargs": {"action_input": True, "activation_fn": th.nn.GELU}}),
        (DualHeadDQN, "CartPole-v1", {"policy_kwargs": {"optimizer_class": th.optim.RMSprop}}),
        (DualHeadTD3, "Pendulum-v1", {"learning_rate": lambda remaining: 1e-3 * remaining}),
    ],
)
def test_captured_updates_match_eager_updates_after_model_changes(algorithm, env, kwargs, monkeypatch):
    def train():
        model = make_model(algorithm, env, **kwargs).learn(40)
        model.policy.load_from_vector(get_weights(model) * 0.9)
        model.learn(10, reset_num_timesteps=False).save("model")
        model.learn(5, reset_num_timesteps=False).set_parameters("model")
        model.learn(5, reset_num_timesteps=False).gamma = 0.5
        model.learn(5, reset_num_timesteps=False)._get_optimizers()[0].param_groups[0]["eps"] = 1e-3
        model.learn(5, reset_num_timesteps=False).policy.networks[0].q_head.requires_grad_(False)
        return model.learn(10, reset_num_timesteps=False)

    captured_model = train()
    assert captured_model._td_step.graph.is_replaying
    monkeypatch.setattr(captured_graph, "is_capturable", lambda _: False)
    np.testing.assert_allclose(get_weights(captured_model), get_weights(train()), atol=1e-5)


@BOTH_ALGORITHMS
def test_deep_copy_trains_independently(algorithm, env):
    model = make_model(algorithm, env).learn(30)
    duplicate, weights = copy.deepcopy(model), get_weights(model)
    assert all(detect_weight_changes(duplicate, lambda: duplicate.train(5, 16)))
    np.testing.assert_array_equal(get_weights(model), weights)


HOOK_REGISTRARS = {
    "trunk": lambda network, _: network.features_extractor.register_forward_hook,
    "backward": lambda network, _: network.q_head.register_full_backward_hook,
    "gradient": lambda network, _: network.q_head.weight.register_hook,
    "post_accumulate": lambda network, _: network.q_head.weight.register_post_accumulate_grad_hook,
    "step_pre": lambda _, optimizer: optimizer.register_step_pre_hook,
    "step_post": lambda _, optimizer: optimizer.register_step_post_hook,
    "global_step_pre": lambda *_: register_optimizer_step_pre_hook,
    "global_step_post": lambda *_: register_optimizer_step_post_hook,
}


@BOTH_ALGORITHMS
def test_hooks_registered_after_capture_run_in_every_update(algorithm, env):
    model, hook_calls = make_model(algorithm, env).learn(30), []
    for hook_type, get_registrar in HOOK_REGISTRARS.items():
        model.train(2, 16)
        assert model._td_step.graph.is_replaying
        with get_registrar(model.policy.networks[0], model._get_optimizers()[0])(lambda *_: hook_calls.append(None)):
            for _ in range(4):
                hook_calls.clear()
                model._run_td_update(*model.replay_buffer.sample(16)[:5])
                assert hook_calls, hook_type


@BOTH_ALGORITHMS
def test_hook_on_acting_network_runs_in_acting_and_training(algorithm, env):
    kwargs = {"exploration_initial_eps": 0, "exploration_final_eps": 0} if algorithm is DualHeadDQN else {}
    model, row_counts = make_model(algorithm, env, **kwargs).learn(30), []
    network = model.q_net if algorithm is DualHeadDQN else model.actor
    network.register_forward_hook(lambda _module, _inputs, output: row_counts.append(len(output)))
    model.learn(10, reset_num_timesteps=False)
    assert row_counts.count(1) == 10
    assert row_counts.count(16) == 10 // getattr(model, "policy_delay", 1)


class DriftEnv(gym.Env):
    """Unequal observation scales and 3-step episodes: (x, y) changes by (0.001 a, 100 − y / 10)."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(0.0, 4.0, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.normal(size=2) * (0.01, 1000), 0
        return self.state, {}

    def step(self, action):
        self.state, self.steps = self.state + np.array([0.001 * action[0], 100 - self.state[1] / 10]), self.steps + 1
        return self.state, 0.0, False, self.steps == 3, {}


def test_state_prediction_handles_unscaled_observations_and_resets(training_seed):
    model = make_model(
        DualHeadTD3,
        DriftEnv(),
        seed=training_seed,
        schedule="pretrain",
        learning_starts=300,
        learning_rate=5e-3,
        batch_size=64,
    )
    model.learn(900).save("model")
    states, actions = np.array([[0.0, 500.0], [0.01, -800.0]]), np.array([[1.0], [3.5]])
    predicted = DualHeadTD3.load("model").predict_next_state(states, actions)
    np.testing.assert_allclose((predicted - states) / (0.001, 100), [[1, 0.5], [3.5, 1.8]], atol=0.15)
    np.testing.assert_allclose(model.predict_next_state(states[0], [1.0]), predicted[0], rtol=1e-4)


@pytest.mark.parametrize("action_input", [False, True])
def test_dqn_learns_policy_and_dynamics(action_input, training_seed):
    env = gym.wrappers.FlattenObservation(gym.make("FrozenLake-v1", desc=["SFH", "HFG"], is_slippery=False))
    model = make_model(DualHeadDQN, env, {"action_input": action_input, "net_arch": [32, 32]}, gamma=0.8, tau=0.1,
                  learning_starts=500, learning_rate=5e-3, batch_size=64, seed=training_seed).learn(1200)  # fmt: skip
    assert evaluate_policy(model, model.get_env(), 1)[0] == 1
    assert model.predict_next_state(np.eye(6)[[0, 1, 1]], [2, 1, 0]).argmax(axis=1).tolist() == [1, 4, 0]
    assert {"train/loss", "train/prediction_loss"} <= set(model.logger.name_to_value)


class TargetActionEnv(DriftEnv):
    """One-step episodes whose reward is maximal at action 1."""

    def step(self, action):
        return self.state, -((float(action[0]) - 1) ** 2), True, False, {}


def test_td3_recovers_from_saturated_tanh(training_seed):
    model = make_model(
        DualHeadTD3,
        TargetActionEnv(),
        seed=training_seed,
        schedule="none",
        learning_starts=300,
        learning_rate=2e-2,
        batch_size=64,
    )
    for actor in (model.actor, model.actor_target):
        actor.mu[-2].bias.data.fill_(15)
    actions = model.learn(1000).predict(model.replay_buffer.observations[:100, 0])[0]
    assert actions.mean() == pytest.approx(1, abs=0.5)


def test_zero_rewards_keep_relu_units_active(training_seed):
    env = gym.wrappers.TransformReward(gym.make(SWING_UP_ID), lambda reward: 0.0)
    model = DualHeadDQN("MlpPolicy", env, schedule="none", learning_rate=3e-3, tau=0.2, seed=training_seed).learn(2400)
    features = model.q_net.features_extractor(model.replay_buffer.sample(500).observations)
    assert (features > 0).any(dim=0).sum() > 25  # Of 60 units; about 10 with Adam's default eps.


class BatchNormExtractor(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 5)
        self.layers = th.nn.Sequential(th.nn.Linear(space.shape[0], 5), th.nn.BatchNorm1d(5))

    def forward(self, observations):
        return 2 * self.layers(observations)


@BOTH_ALGORITHMS
def test_extractors_are_configured_through_policy_kwargs(algorithm, env):
    model = make_model(algorithm, env, {"features_extractor_class": BatchNormExtractor}, schedule="pretrain")
    extractor = model.policy.networks[0].features_extractor.extractor
    before = flatten_parameters(extractor)
    assert not th.equal(before, model.learn(30) and flatten_parameters(extractor))
    trunk = {"features_extractor_class": DualHeadExtractor, "features_extractor_kwargs": {"net_arch": [9, 7]}}
    make_model(algorithm, env, trunk).learn(30).save("model")
    assert algorithm.load("model").policy.networks[0].features_extractor.features_dim == 7


def test_predict_next_state_preserves_image_layout():
    env = FakeImageEnv(screen_height=36, screen_width=36, n_channels=3, discrete=True)
    model = DualHeadDQN("CnnPolicy", env, buffer_size=50, learning_starts=8, batch_size=4).learn(10)
    assert model.predict_next_state(env.reset()[0], 1).shape == (36, 36, 3)


def test_resume_after_callback_stop_stores_only_valid_transitions():
    model = make_model(DualHeadTD3, make_vec_env(DriftEnv, 2), learning_starts=100)
    model.learn(20, lambda *_: model.num_timesteps != 6).learn(10, reset_num_timesteps=False)
    buffer, size = model.replay_buffer, model.replay_buffer.pos
    np.testing.assert_allclose(buffer.next_observations[:size, :, 1], 100 + 0.9 * buffer.observations[:size, :, 1])


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("CartPole-v1", {"n_steps": 3}, "n_steps=1"),
        ("CartPole-v1", {"replay_buffer_class": NStepReplayBuffer}, "n_steps=1"),
        ("CartPole-v1", {"optimize_memory_usage": True}, "leave it False"),
        ("CartPole-v1", {"schedule": "both"}, "schedule='both'"),
        ("FrozenLake-v1", {}, "FlattenObservation"),
    ],
)
def test_unsupported_arguments_raise(env, kwargs, message):
    with pytest.raises(ValueError, match=message):
        make_model(DualHeadDQN, env, **kwargs).learn(1)


def test_predict_next_state_rejects_invalid_calls():
    with pytest.raises(ValueError, match="learns no model"):
        make_model(DualHeadDQN, "CartPole-v1", schedule="none").predict_next_state(np.zeros(4), 0)
    for action in (2, [0, 1]):
        with pytest.raises(ValueError, match="give one action"):
            make_model(DualHeadDQN, "CartPole-v1").predict_next_state(np.zeros(4), action)


@given(st.floats(-10, 10), st.floats(-math.pi, math.pi), st.floats(-8, 8), st.sampled_from([-1, 1]))
def test_swing_up_step_solves_lagrange_equations_and_collision_conserves_energy(v, theta, omega, force_sign):
    def compute_mass_matrix(angle):
        return np.array([[58, 12 * math.cos(angle)], [12 * math.cos(angle), 19]])

    forces = [5000 * force_sign + 12 * omega**2 * math.sin(theta), 12 * 9.8 * math.sin(theta)]
    velocities = np.array([v, omega]) + 0.02 * np.linalg.solve(compute_mass_matrix(theta), forces)
    _, new_v, new_theta, new_omega = swing_up.integrate_step(0, v, theta, omega, force_sign)
    np.testing.assert_allclose([new_v, new_omega], velocities, atol=1e-9)
    x, reflected_v, _, reflected_omega = swing_up.integrate_step(math.copysign(4, new_v), v, theta, omega, force_sign)
    reflected_velocities, inertia = np.array([reflected_v, reflected_omega]), compute_mass_matrix(new_theta)
    assert abs(x) <= 4 and reflected_v == -new_v
    assert reflected_velocities @ inertia @ reflected_velocities == pytest.approx(velocities @ inertia @ velocities)


def test_swing_up_rewards_and_observations():
    envs = [gym.make(SWING_UP_ID, observe=mode, k=3) for mode in ("full", "no_cart_velocity", "no_velocities")]
    for env in envs:
        env.reset(seed=0)
        env.unwrapped.state = (1.0, 0.0, 0.1, 0.0)
    full, no_cart_velocity, no_velocities = (env.step(0)[0] for env in envs)
    np.testing.assert_allclose(no_cart_velocity, [full[0], 1, *full[2:]])
    np.testing.assert_allclose(no_velocities, [full[0], 1, *full[2:4], math.sin(0.1), math.cos(0.1), 1], rtol=1e-6)
    assert [envs[0].step(action)[1] for action in (1, 1, 0)] == [0, 1, 1]
    assert envs[0].reset()[0][-1] == 0
    assert [envs[0].step(0)[2:4] for _ in range(75)] == [(False, False)] * 74 + [(False, True)]
