"""Replayed graphs against eager torch, and the conditions for the eager fallback."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_maxent.common.policies import MlpHistoryPolicy, MlpPolicy
from sb3_maxent.optim.captured_graph import CapturedGraph


def make_network(*layers):
    th.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 5), *(layers or [nn.ReLU()]), nn.Linear(5, 2))


def make_gradient_function(network):
    @th.enable_grad()
    def compute_gradients(inputs):
        network.zero_grad()
        loss = nn.functional.mse_loss(network(inputs), inputs[:, :2])
        loss.backward()
        return loss.detach(), *(parameter.grad for parameter in network.parameters())

    return compute_gradients


def assert_matches_eager(graph, function, *shape, call_count=3):
    for _ in range(call_count):
        inputs = th.randn(*shape)
        with th.no_grad():
            expected = function(inputs)
        th.testing.assert_close(graph(inputs), expected)


def sample_actions(policy, observations, state, noise):
    latent, next_state = policy.advance(observations, state)
    mean, log_std = policy.gaussian(policy.action_parameters(latent))
    actions = (mean + log_std.exp() * noise).clamp(-noise.abs(), th.ones(2))
    indices = th.stack([part.argmax(dim=1) for part in (latent + noise[:, :1]).split(4, dim=1)], dim=1)
    return next_state, th.cat([actions, th.where(noise > 0, mean, 0.0)], dim=1), indices


@pytest.mark.parametrize("row_count", [1, 200])
@pytest.mark.parametrize(
    ("encoder", "space"),
    [
        ("gru", spaces.Box(-1, 1, (3,), np.float64, seed=0)),
        ("lstm", spaces.Discrete(5, seed=0)),
        ("mlp", spaces.MultiDiscrete([3, 4], seed=0)),
        (None, spaces.Box(-1, 1, (2, 2), seed=0)),
    ],
)
def test_policy_replay_reads_current_weights(encoder, space, row_count):
    th.manual_seed(0)
    arguments = space, spaces.Box(-1, 1, (2,)), lambda _: 1e-3
    policy = MlpHistoryPolicy(*arguments, encoder=encoder) if encoder else MlpPolicy(*arguments)
    graph = CapturedGraph(lambda *inputs: sample_actions(policy, *inputs), [policy])
    state = th.zeros(row_count, policy.state_dim)
    for step in range(6):
        if step in (0, 4):
            for name, weight in policy.state_dict().items():
                if not name.endswith("count"):
                    weight += 0.05 * th.randn_like(weight)
        inputs = th.tensor(np.array([space.sample() for _ in range(row_count)])), state, th.randn(row_count, 2)
        with th.no_grad():
            expected = sample_actions(policy, *inputs)
        th.testing.assert_close(outputs := graph(*inputs), expected)
        assert graph.is_replaying
        state = outputs[0]


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.Sigmoid(), nn.GELU(), nn.LayerNorm(5)])
def test_backward_pass_is_replayed_after_weights_move(activation):
    network = make_network(activation)
    graph = CapturedGraph(function := make_gradient_function(network), [network])
    assert_matches_eager(graph, function, 4, 3)
    weights = nn.utils.parameters_to_vector(network.parameters())
    nn.utils.vector_to_parameters(2 * weights.detach(), network.parameters())
    assert_matches_eager(graph, function, 4, 3)
    assert graph.is_replaying


def test_each_shape_and_dtype_has_its_own_graph():
    def function(values):
        return ((1 - values.relu() * 2).clamp(-1, 5).cumsum(0).add_(values, alpha=2).sum(dim=1),)

    graph = CapturedGraph(function, [])
    for _ in range(3):
        for row_count, dtype in [(1, th.float32), (3, th.float32), (3, th.int64)]:
            values = (3 * th.randn(row_count, 3)).to(dtype)
            th.testing.assert_close(graph(values), function(values))
            assert graph.is_replaying


def test_outputs_can_be_passed_back_as_inputs():
    graph, pair = CapturedGraph(lambda first, second: (second, first), []), (th.zeros(2), th.ones(2))
    for _ in range(4):
        pair = graph(*pair)
    assert [tensor.tolist() for tensor in pair] == [[0, 0], [1, 1]]


def test_capture_consumes_no_random_numbers():
    graph = CapturedGraph(lambda values: (values + th.randn_like(values),), [])
    th.manual_seed(0)
    actual = [graph(th.zeros(3))[0].clone() for _ in range(4)]
    th.manual_seed(0)
    th.testing.assert_close(actual, [th.randn(3) for _ in range(4)])
    assert graph.is_replaying


@pytest.mark.parametrize(
    "function",
    [
        lambda values: (values + 1 if values.sum() > 0 else values - 1,),
        lambda values: (values * values.sum().item(),),
        lambda values: (th.from_numpy(np.sin(values.numpy())),),
        lambda values: (values[values > 0],),
    ],
)
def test_data_dependent_function_runs_eagerly(function):
    assert_matches_eager(graph := CapturedGraph(function, []), function, 5, call_count=6)
    assert not graph.is_replaying


class UserReLU(nn.ReLU):
    pass


@pytest.mark.parametrize(
    ("layer", "device"), [(UserReLU(), "cpu"), (nn.Dropout(), "cpu"), (nn.BatchNorm1d(5), "cpu"), (nn.ReLU(), "meta")]
)
def test_unsupported_module_runs_eagerly(layer, device):
    network = make_network(layer).to(device)
    graph = CapturedGraph(lambda inputs: (network(inputs),), [network])
    for _ in range(3):
        assert not graph(th.ones(4, 3, device=device))[0].requires_grad
    assert not graph.is_replaying


HOOK_REGISTRARS = {
    "forward": lambda layer: layer.register_forward_hook,
    "forward_pre": lambda layer: layer.register_forward_pre_hook,
    "backward": lambda layer: layer.register_full_backward_hook,
    "backward_pre": lambda layer: layer.register_full_backward_pre_hook,
    "global_forward": lambda _: nn.modules.module.register_module_forward_hook,
    "global_forward_pre": lambda _: nn.modules.module.register_module_forward_pre_hook,
    "gradient": lambda layer: layer.weight.register_hook,
    "post_accumulate": lambda layer: layer.weight.register_post_accumulate_grad_hook,
}


@pytest.mark.parametrize("prior_call_count", [None, 1, 3])
@pytest.mark.parametrize("hook_type", HOOK_REGISTRARS)
def test_hook_runs_once_per_call_until_removed(hook_type, prior_call_count):
    network, hook_calls = make_network(), []
    function = make_gradient_function(network)
    graph = CapturedGraph(function, [network])
    assert_matches_eager(graph, function, 4, 3, call_count=prior_call_count or 0)
    with HOOK_REGISTRARS[hook_type](network[2])(lambda *_: hook_calls.append(None)):
        function(th.ones(4, 3))
        eager_count = len(hook_calls)
        if prior_call_count is None:
            graph = CapturedGraph(function, [network])
        for _ in range(4):
            graph(th.ones(4, 3))
    assert len(hook_calls) == 5 * eager_count > 0
    assert_matches_eager(graph, function, 4, 3)
    assert graph.is_replaying


class Predictor:
    def __init__(self):
        self.network = make_network()
        self.graph = CapturedGraph(self.predict, [self.network])

    def predict(self, inputs):
        return (self.network(inputs),)


def test_deep_copy_reads_the_copied_weights():
    original = Predictor()
    assert_matches_eager(original.graph, original.predict, 4, 3)
    duplicate = copy.deepcopy(original)
    duplicate.network[0].weight.data += 1
    for predictor in (duplicate, original):
        assert_matches_eager(predictor.graph, predictor.predict, 4, 3)
        assert predictor.graph.is_replaying
