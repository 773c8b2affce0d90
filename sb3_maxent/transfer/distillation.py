"""Giving a stock SB3 policy the behavior of another policy: by copying layers that fit, and imitating for the rest."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from sb3_maxent.common.heads import LogitGain
from sb3_maxent.common.policies import MlpPolicy
from sb3_maxent.common.transfer_extractors import ExplorerExtractor
from sb3_maxent.optim.soap import Soap
from sb3_maxent.rollout.collection import Actor, Decision, RolloutState
from sb3_maxent.rollout.storage import Rollout
from sb3_maxent.spaces.observations import Observations, map_observations

_EPOCH_COUNT = 10
_MINIBATCH_SIZE = 256
_MIN_SEQUENCE_LENGTH = 8
_LEARNING_RATE = 1e-2
# Q values start as this multiple of the logits, so that they order the actions and barely bias the TD targets.
_Q_VALUE_SCALE = 0.01
# A clipped action lies on its bound, where a tanh Gaussian has no density.
_MAX_SQUASHED_ACTION = 0.95


class RecordingActor:
    """Adds the observations, and the actions that the environment gets, to the records of ``actor``."""

    def __init__(self, actor: Actor):
        self._actor, self.begin = actor, actor.begin

    def act(self, state: RolloutState, action_masks: th.Tensor) -> Decision:
        actions, records = self._actor.act(state, action_masks)
        return Decision(actions, {**records, "observations": state.observations, "actions": actions.clone()})


def _get_actor_layers(policy: Any) -> list[nn.Module]:
    """The layers from the features to the action parameters. An LSTM has none that an explorer's can replace."""
    match policy:
        case SACPolicy():
            return [*policy.actor.latent_pi, policy.actor.mu]
        case TD3Policy():
            return list(policy.actor.mu)[:-1]
        case DQNPolicy():
            return list(policy.q_net.q_net)
        case RecurrentActorCriticPolicy():
            return []
    return [*policy.mlp_extractor.policy_net, policy.action_net]


@th.no_grad()
def copy_layers(teacher: MlpPolicy, student: BasePolicy) -> bool:
    """Copy the extractor, and the leading layers that have equal shapes. Return whether that is the whole actor."""
    extractors = [module for module in student.modules() if type(module) is ExplorerExtractor]
    own_extractors = [x for x in extractors if not any(x is not y and x in y.modules() for y in extractors)]
    for extractor in own_extractors:
        extractor.load_state_dict(teacher.pi_features_extractor.state_dict())
    if not extractors or teacher.is_recurrent or not (targets := _get_actor_layers(student)):
        return False
    sources = _get_actor_layers(teacher)
    for source, target in zip(sources[:-1], targets[:-1], strict=False):
        if type(source) is not type(target) or _list_shapes(source) != _list_shapes(target):
            return False
        target.load_state_dict(source.state_dict())
    has_equal_head = len(sources) == len(targets) and _list_shapes(sources[-1]) == _list_shapes(targets[-1])
    if not has_equal_head or not isinstance(teacher.squash, LogitGain):
        return False
    gain = teacher.squash.gain * (_Q_VALUE_SCALE if isinstance(student, DQNPolicy) else 1)
    targets[-1].load_state_dict({name: gain * tensor for name, tensor in sources[-1].state_dict().items()})
    return True


def _list_shapes(module: nn.Module) -> list[th.Size]:
    return [parameter.shape for parameter in module.parameters()]


def imitate_policy(teacher: BasePolicy, student: Any, rollout: Rollout) -> None:
    """Maximize the likelihood of the teacher's actions in ``rollout``, which a ``RecordingActor`` collected."""
    optimizer, rng = Soap(student.parameters(), _LEARNING_RATE), np.random.default_rng(np.random.randint(2**30))
    student.set_training_mode(True)
    for epoch in range(_EPOCH_COUNT):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - epoch / _EPOCH_COUNT)
        actions = _sample_target_actions(teacher, rollout)
        for loss in _iterate_losses(student, rollout, actions, rng):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    optimizer.zero_grad()
    student.set_training_mode(False)


@th.no_grad()
def _sample_target_actions(teacher: BasePolicy, rollout: Rollout) -> th.Tensor:
    """(T, n, ...). Fresh samples in each epoch prevent overfitting, where the teacher's distribution is known."""
    if not isinstance(teacher, MlpPolicy):
        return rollout.actions.flatten(2) if rollout.actions.ndim > 2 else rollout.actions
    actions = teacher.distribution(rollout.action_parameters.flatten(0, 1)).sample()
    if isinstance(space := teacher.action_space, spaces.Box):
        actions = actions.clamp(*(th.tensor(bound.ravel()).to(actions) for bound in (space.low, space.high)))
    return actions.unflatten(0, rollout.shape)


def _iterate_losses(
    student: Any, rollout: Rollout, actions: th.Tensor, rng: np.random.Generator
) -> Iterator[th.Tensor]:
    def select(values: Any, rows: th.Tensor) -> Any:
        return map_observations(partial(th.Tensor.to, device=student.device), rollout.select_rows(values, rows))

    if not isinstance(student, RecurrentActorCriticPolicy):
        for rows in th.from_numpy(rng.permutation(len(rollout))).split(_MINIBATCH_SIZE):
            yield _compute_loss(student, select(rollout.observations, rows), select(actions, rows))
        return
    sequence_length = max(_MIN_SEQUENCE_LENGTH, _MINIBATCH_SIZE // rollout.shape[1])
    layer_count, _, hidden_size = student.lstm_hidden_state_shape
    states: Any = tuple(th.zeros(2, layer_count, rollout.shape[1], hidden_size, device=student.device))
    for rows in th.arange(len(rollout)).view(rollout.shape).split(sequence_length):
        rows = rows.T.flatten()  # sb3-contrib takes one sequence after another.
        starts = select(rollout.episode_starts, rows).float()
        distribution, states = student.get_distribution(select(rollout.observations, rows), states, starts)
        yield -distribution.log_prob(select(actions, rows).float()).mean()
        states = tuple(state.detach() for state in states)


def _compute_loss(student: Any, observations: Observations, actions: th.Tensor) -> th.Tensor:
    if isinstance(student, DQNPolicy):
        q_values = student.q_net(observations)
        # The likelihood does not determine the mean Q value, so it is kept near zero.
        logits = q_values / _Q_VALUE_SCALE
        return nn.functional.cross_entropy(logits, actions.long()) + 1e-2 * logits.mean(dim=1).square().mean()
    if not isinstance(student, SACPolicy | TD3Policy):
        return -student.get_distribution(observations).log_prob(actions.float()).mean()
    space: Any = student.action_space
    low, high = (th.tensor(bound.ravel()).to(actions) for bound in (space.low, space.high))
    targets = (2 * (actions - low) / (high - low) - 1).clamp(-_MAX_SQUASHED_ACTION, _MAX_SQUASHED_ACTION).float()
    if isinstance(student, TD3Policy):
        return nn.functional.mse_loss(student.actor(observations), targets)
    mean, log_std, kwargs = student.actor.get_action_dist_params(observations)
    distribution: Distribution = student.actor.action_dist.proba_distribution(mean, log_std, **kwargs)
    return -distribution.log_prob(targets).mean()
