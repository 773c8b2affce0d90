"""SB3's DQN and TD3 policies, with two heads on each Q network."""

from collections.abc import Callable
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel, BasePolicy, ContinuousCritic
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import NatureCNN, get_actor_critic_arch
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from sb3_maxent.common.extractors import ImageExtractor, add_image_layout
from sb3_maxent.common.module_files import ModuleFileMixin
from sb3_maxent.common.policies import add_adam_defaults
from sb3_maxent.common.scaling import Scaler
from sb3_maxent.dual_head.extractor import PAPER_TRUNK, DualHeadExtractor, ScaledFlattenExtractor
from sb3_maxent.optim.captured_graph import is_capturable

_HEAD_WEIGHT_BOUND = 0.003
_MIN_NATURE_CNN_SIDE = 36


class DualHeadNetwork(ModuleFileMixin, BaseModel):
    """
    Predicts Q(s, a), and the state change s′ − s in units of its standard deviation.

    :param action_input: whether the trunk takes the action. If not, each head has an output for each action.
    """

    features_extractor: DualHeadExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        trunk: DualHeadExtractor,
        action_input: bool,
        normalize_images: bool,
    ):
        super().__init__(observation_space, action_space, features_extractor=trunk, normalize_images=normalize_images)
        self.action_input = action_input
        self.state_size = spaces.flatdim(observation_space)
        n_outputs = 1 if action_input else spaces.flatdim(action_space)
        self.q_head = nn.Linear(trunk.features_dim, n_outputs)
        self.state_head = nn.Linear(trunk.features_dim, n_outputs * self.state_size)
        for parameter in [*self.q_head.parameters(), *self.state_head.parameters()]:
            nn.init.uniform_(parameter, -_HEAD_WEIGHT_BOUND, _HEAD_WEIGHT_BOUND)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        arguments = {"trunk": self.features_extractor, "action_input": self.action_input}
        return super()._get_constructor_parameters() | arguments

    def compute_q_value(self, observations: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """Shape (n, 1), for ``actions`` in the replay buffer's format."""
        return self._apply_head(self.q_head, 1, observations, actions)

    def compute_state_change(self, observations: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """Shape (n, state_size)."""
        return self._apply_head(self.state_head, self.state_size, observations, actions)

    def _apply_head(self, head: nn.Linear, width: int, observations: th.Tensor, actions: th.Tensor) -> th.Tensor:
        if self.action_input:
            return head(self._compute_features(observations, self._encode_actions(actions)))
        outputs = head(self._compute_features(observations, None)).view(len(actions), -1, width)
        return outputs.gather(1, actions.long()[:, :, None].expand(-1, 1, width)).view(-1, width)

    def _encode_actions(self, actions: th.Tensor) -> th.Tensor:
        if not isinstance(self.action_space, spaces.Discrete):
            return actions.float()
        return (actions == th.arange(int(self.action_space.n), device=actions.device)).float()

    def _compute_features(self, observations: th.Tensor, actions: th.Tensor | None) -> th.Tensor:
        inputs = preprocess_obs(observations, self.observation_space, self.normalize_images)
        return self.features_extractor(inputs, actions)


class DualHeadQNetwork(DualHeadNetwork, BasePolicy):  # type: ignore[misc]
    """For Discrete actions. Like SB3's ``QNetwork``, ``forward`` returns the Q value of each action."""

    _predict = QNetwork._predict

    def forward(self, obs: Any) -> th.Tensor:
        if not self.action_input:
            return self.q_head(self._compute_features(obs, None))
        one_hot_actions = th.eye(spaces.flatdim(self.action_space), device=obs.device).expand(len(obs), -1, -1)
        return self.q_head(self._compute_features(obs, one_hot_actions))[..., 0]


class DualHeadCritic(ModuleFileMixin, BaseModel):
    """TD3's twin critics, each with a separate trunk and heads."""

    def __init__(self, networks: list[DualHeadNetwork]):
        super().__init__(networks[0].observation_space, networks[0].action_space)
        self.q_networks: Any = nn.ModuleList(networks)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {"networks": list(self.q_networks)}

    def forward(self, obs: th.Tensor, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        return tuple(network.compute_q_value(obs, actions) for network in self.q_networks)

    def q1_forward(self, obs: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return self.q_networks[0].compute_q_value(obs, actions)


class DualHeadPolicy(ModuleFileMixin, BasePolicy):
    """The base class of the DQN and TD3 policies. The other arguments are those of SB3's policy."""

    default_extractor: type = ScaledFlattenExtractor
    action_input = True
    net_arch: Any
    activation_fn: type[nn.Module]

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule, **kwargs: Any
    ):
        self._constructor_kwargs = dict(kwargs)
        self._trunk_class, self._trunk_kwargs = DualHeadExtractor, dict[str, Any]()
        if issubclass(kwargs.get("features_extractor_class", object), DualHeadExtractor):
            self._trunk_class = kwargs.pop("features_extractor_class")
            self._trunk_kwargs = kwargs.pop("features_extractor_kwargs", None) or {}
        if "features_extractor_class" not in kwargs:
            kwargs |= self._choose_extractor(observation_space, kwargs)
        if kwargs.get("net_arch") is None:
            kwargs["net_arch"] = list(PAPER_TRUNK)
        # TD errors are near 0 before the first reward. With eps=1e-8, Adam amplifies them and deactivates ReLUs.
        add_adam_defaults(kwargs)
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)
        self.change_scaler = Scaler((spaces.flatdim(observation_space),))
        self._ignores_training_mode = is_capturable(self)

    def _choose_extractor(self, space: spaces.Space, kwargs: dict[str, Any]) -> dict[str, Any]:
        """For images: SB3's NatureCNN where it accepts them, and otherwise the ``ImageExtractor``."""
        if self.default_extractor is NatureCNN:
            is_normalized = not kwargs.get("normalize_images", True)
            is_normalized |= (kwargs.get("features_extractor_kwargs") or {}).get("normalized_image", False)
            shape: Any = space.shape
            if not is_image_space(space, normalized_image=is_normalized) or min(shape[1:]) < _MIN_NATURE_CNN_SIDE:
                return {**add_image_layout("CnnPolicy", space, kwargs), "features_extractor_class": ImageExtractor}
        return {"features_extractor_class": self.default_extractor}

    def _make_network(self, network_class: Callable[..., Any]) -> Any:
        net_arch = get_actor_critic_arch(self.net_arch)[1]
        kwargs: dict[str, Any] = {"net_arch": net_arch, "activation_fn": self.activation_fn, **self._trunk_kwargs}
        action_space = self.action_space if self.action_input else None
        trunk = self._trunk_class(self.observation_space, action_space, self.make_features_extractor(), **kwargs)
        return network_class(self.observation_space, self.action_space, trunk, self.action_input, self.normalize_images)

    @property
    def networks(self) -> list[DualHeadNetwork]:
        """The online Q networks."""
        raise NotImplementedError

    def update_scaling(self, observations: th.Tensor, next_observations: th.Tensor) -> None:
        self.change_scaler.update(subtract_observations(observations, next_observations))
        inputs: Any = preprocess_obs(observations, self.observation_space, self.normalize_images)
        for module in self.modules():
            if isinstance(module, ScaledFlattenExtractor):
                module.scaler.update(inputs.reshape(len(inputs), -1))

    def compute_scaled_change(self, observations: th.Tensor, next_observations: th.Tensor) -> th.Tensor:
        """The regression target of the state heads. It is not clipped, so that outliers are learned too."""
        changes = subtract_observations(observations, next_observations)
        return (changes - self.change_scaler.mean) * self.change_scaler.gain

    def compute_next_state(self, observations: th.Tensor, actions: th.Tensor) -> th.Tensor:
        scaled = th.stack([net.compute_state_change(observations, actions) for net in self.networks]).mean(dim=0)
        return observations + (scaled / self.change_scaler.gain + self.change_scaler.mean).view(observations.shape)

    def set_training_mode(self, mode: bool) -> None:
        """Skip the submodules if possible: SB3 calls this three times per step, at the cost of one layer's update."""
        if self._ignores_training_mode:
            self.training = mode
        else:
            super().set_training_mode(mode)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {
            **BaseModel._get_constructor_parameters(self),
            "lr_schedule": self._dummy_schedule,
            **self._constructor_kwargs,
        }


def subtract_observations(observations: th.Tensor, next_observations: th.Tensor) -> th.Tensor:
    """s′ − s, shape (n, state_size). Integers are converted first, since uint8 subtraction would wrap around."""
    if not observations.is_floating_point():
        observations, next_observations = observations.float(), next_observations.float()
    return (next_observations - observations).float().reshape(len(observations), -1)


class DualHeadDQNPolicy(DualHeadPolicy, DQNPolicy):
    """:param action_input: pass the action to the trunk, as in the paper, instead of one output per action"""

    def __init__(self, *args: Any, action_input: bool = False, **kwargs: Any):
        self.action_input = action_input
        super().__init__(*args, **kwargs)
        self._constructor_kwargs["action_input"] = action_input

    def make_q_net(self) -> QNetwork:
        return self._make_network(DualHeadQNetwork)

    @property
    def networks(self) -> list[Any]:
        return [self.q_net]


class DualHeadTD3Policy(DualHeadPolicy, TD3Policy):
    def make_critic(self, features_extractor: Any = None) -> ContinuousCritic:
        if self.share_features_extractor:
            raise ValueError("share_features_extractor=True excludes the trunk from prediction: leave it False.")
        networks = [self._make_network(DualHeadNetwork) for _ in range(self.critic_kwargs["n_critics"])]  # type: ignore[call-overload]
        return DualHeadCritic(networks)  # type: ignore[return-value]

    @property
    def networks(self) -> list[Any]:
        return list(self.critic.q_networks)


class DualHeadDQNCnnPolicy(DualHeadDQNPolicy):
    default_extractor = NatureCNN


class DualHeadTD3CnnPolicy(DualHeadTD3Policy):
    default_extractor = NatureCNN
