"""The explorers' policies. They are SB3 actor-critics, so that TRPO and PPO can continue training them."""

from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import FlattenExtractor, MlpExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_maxent.common.extractors import DictExtractor, ImageExtractor
from sb3_maxent.common.heads import GaussianSquash, LogitGain
from sb3_maxent.common.history import HistoryEncoder
from sb3_maxent.common.scaling import ScaledExtractor
from sb3_maxent.common.sequences import CriticInputs, Sequences
from sb3_maxent.common.stepwise_policy import StepwisePolicy
from sb3_maxent.spaces.actions import get_effective_bounds, reshape_and_clip_actions
from sb3_maxent.spaces.checks import check_spaces_supported
from sb3_maxent.spaces.observations import ArrayObservations, get_observation_parts, get_subspaces, map_observations
from sb3_maxent.validation.arguments import check_state_is_passed

_NON_ARCHITECTURE_ARGUMENTS = {
    *("observation_space", "action_space", "lr_schedule", "optimizer_class", "optimizer_kwargs"),
    *("use_sde", "squash_output", "full_std", "use_expln"),
}
_MISSING_STATE_MESSAGE = (
    "A history policy needs its recurrent state, which this call lacks: act with predict(observation, state), train "
    "with HMepol or RecurrentTRPO, and load a fine-tuned history agent with RecurrentTRPO.load."
)


def add_adam_defaults(policy_kwargs: dict[str, Any]) -> None:
    """If the optimizer is Adam, default to SB3's on-policy ``eps``, and to the fused kernel where Adam permits it."""
    if policy_kwargs.get("optimizer_class", th.optim.Adam) is th.optim.Adam:
        user_kwargs = policy_kwargs.get("optimizer_kwargs") or {}
        fused = {} if user_kwargs.get("foreach") or user_kwargs.get("differentiable") else {"fused": True}
        policy_kwargs["optimizer_kwargs"] = {"eps": 1e-5, **fused, **user_kwargs}


@th.no_grad()
def initialize_first_layer(layer: Any, policy: "MlpPolicy") -> None:
    """
    Distribute the ReLU thresholds over the range of the policy's direct features, which are standardized or one-hot.
    The default initialization puts all thresholds at the origin, so boundaries elsewhere are learned slowly.
    """
    if policy.direct_feature_count:
        # Entries are counted before one-hot encoding, which adds only zeros.
        entry_count = sum(int(np.prod(space.shape or ())) for space in get_subspaces(policy.observation_space).values())
        layer.weight[:, : policy.direct_feature_count].normal_(0, (2 / entry_count) ** 0.5)
        layer.bias.uniform_(-1, 1)


class MlpPolicy(StepwisePolicy):
    """
    A Markov policy. It differs from SB3's in that it scales its inputs, initializes the action and value
    layers to zero, and scales actions to their bounds. gSDE is not supported.

    :param net_arch: hidden layers of the head, as in SB3
    :param activation_fn: of the head
    :param log_std_init: log of the initial standard deviation, in units of half the action range
    :param kwargs: for SB3's ``ActorCriticPolicy``
    """

    default_extractor: type = FlattenExtractor
    features_extractor: ScaledExtractor
    last_outputs: tuple[th.Tensor, ...] = ()

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        log_std_init: float = 0.1,
        **kwargs: Any,
    ):
        if kwargs.get("use_sde"):
            raise ValueError("Explorer policies do not support gSDE: pass use_sde=False.")
        check_spaces_supported(observation_space, action_space)
        kwargs.setdefault("features_extractor_class", self.default_extractor)
        add_adam_defaults(kwargs)
        kwargs["net_arch"] = [64, 64] if net_arch is None else net_arch
        kwargs.update(activation_fn=activation_fn, log_std_init=log_std_init)
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def make_features_extractor(self) -> ScaledExtractor:
        # A critic with a separate extractor still shares the actor's input scaling.
        scalers = getattr(self.features_extractor, "scalers", None)
        return ScaledExtractor(self.observation_space, super().make_features_extractor(), scalers)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "share_features_extractor": self.share_features_extractor}

    @property
    def latent_dim(self) -> int:
        """The width of the head's input."""
        return self.features_dim

    @property
    def direct_feature_count(self) -> int:
        """The number of leading head inputs that are scaled observations."""
        return 0 if self.features_extractor.has_parameters else self.features_dim

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = MlpExtractor(self.latent_dim, self.net_arch, self.activation_fn, self.device)
        for module in self.mlp_extractor.modules():
            if isinstance(module, nn.ReLU):
                module.inplace = True

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        self.squash: nn.Module = LogitGain()
        if isinstance(self.action_space, spaces.Box):
            self.squash = GaussianSquash(self.action_space)
            self.action_net = nn.Linear(self.mlp_extractor.latent_dim_pi, 2 * len(self.log_std))
            self.log_std.data += (self.squash.action_range / 2).log()
        if self.ortho_init and self.mlp_extractor.policy_net:
            initialize_first_layer(self.mlp_extractor.policy_net[0], self)
        for parameter in (*self.action_net.parameters(), *self.value_net.parameters()):
            nn.init.zeros_(parameter)
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    @property
    def is_untrained(self) -> bool:
        """Whether actions are still independent of the observations."""
        return not any(parameter.any() for parameter in self.action_net.parameters())

    def get_actor_modules(self) -> list[nn.Module]:
        """The modules that a Markov policy's actions depend on, apart from ``log_std``."""
        return [self.features_extractor, self.mlp_extractor.policy_net, self.action_net]

    def get_architecture(self) -> dict[str, Any]:
        """The arguments that reconstruct this network, defaults included, since those may change."""
        return {k: v for k, v in self._get_constructor_parameters().items() if k not in _NON_ARCHITECTURE_ARGUMENTS}

    def embed(self, observations: PyTorchObs) -> th.Tensor:
        """Features (n, F) of a batch of observations."""
        return self.features_extractor(preprocess_obs(observations, self.observation_space, self.normalize_images))

    def advance(self, observations: PyTorchObs, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """One step: the head's input, (n, L), and the next state, (n, S)."""
        return self.embed(observations), state

    def action_parameters(self, latent: th.Tensor) -> th.Tensor:
        """The output of ``GaussianSquash``, or the logits of discrete actions."""
        return self.squash(self.head(latent))

    def gaussian(self, action_parameters: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The mean and the log standard deviation of Box actions."""
        mean, relative_log_std = action_parameters.chunk(2, dim=-1)
        return mean, self.log_std + relative_log_std

    def scale_action(self, action: np.ndarray) -> np.ndarray:
        """As in SB3, but from the effective bounds, which are finite."""
        low, high = (bound.numpy().reshape(self.action_space.shape) for bound in self._effective_bounds)
        return (2 * action - low - high) / np.where(high > low, high - low, 2)

    @cached_property
    def _effective_bounds(self) -> tuple[th.Tensor, th.Tensor]:
        return get_effective_bounds(self.action_space)  # type: ignore[arg-type]

    def absorb_normalization(self, key: str | None, mean: th.Tensor, std: th.Tensor, clip: float) -> None:
        dict(self.features_extractor.get_named_scalers())[key].fold_normalization(mean, std, clip)

    def predict(
        self,
        observation: ArrayObservations,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """
        As SB3's ``predict``. For a history policy, pass the returned state to the next call.

        :param state: from the last call; None at the start
        :param episode_start: which environments have just been reset
        :param action_masks: True for each valid action, as for MaskablePPO
        """
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("predict() got the (observation, info) pair of env.reset(): pass the observation alone.")
        if self.training:
            self.set_training_mode(False)
        observations, is_batch = self.obs_to_tensor(observation)
        kwargs: dict[str, Any] = {} if action_masks is None else {"action_masks": action_masks}
        if self.is_recurrent:
            check_state_is_passed(self, state is None and episode_start is None)
            shape = (len(get_observation_parts(observations)[0]), self.state_dim)
            memory = np.zeros(shape, dtype=np.float32) if state is None else np.array(state[0], dtype=np.float32)
            if memory.shape != shape:
                raise ValueError(f"state has shape {memory.shape}, not {shape}: pass None, or what predict() returned.")
            if episode_start is not None:
                memory[np.broadcast_to(episode_start, shape[:1]).astype(bool)] = 0
            kwargs["state"] = th.as_tensor(memory, device=self.device)
        with th.no_grad():
            actions = self._predict(observations, deterministic, **kwargs).cpu().numpy()
        actions = reshape_and_clip_actions(actions, self.action_space)
        next_state = (self.last_outputs[-1].cpu().numpy(),) if self.is_recurrent else state
        return actions if is_batch else actions.squeeze(axis=0), next_state

    def _predict(
        self,
        observation: PyTorchObs,
        deterministic: bool = False,
        state: th.Tensor | None = None,
        action_masks: np.ndarray | None = None,
    ) -> th.Tensor:
        """Sample actions, and store all results of ``_sample_actions`` in ``last_outputs``."""
        if state is None and self.is_recurrent:
            raise TypeError(_MISSING_STATE_MESSAGE)
        if state is None:
            state = th.zeros(len(get_observation_parts(observation)[0]), 0, device=self.device)
        outputs = self._sample_actions(observation, state, deterministic, action_masks)
        self.last_outputs = tuple(output.detach() for output in outputs)
        return outputs[0]

    def update_scaling(self, sequences: Sequences) -> None:
        """Update the input scalers' running statistics with ``sequences.observations``."""
        for key, scaler in self.features_extractor.get_named_scalers():
            space, observations = get_subspaces(self.observation_space)[key], sequences.observations
            values = (observations[key] if isinstance(observations, dict) else observations).flatten(0, 1)
            if is_image_space(space):
                # Images are scaled per channel, for which a subsample of at most 256 frames suffices.
                frames: Any = preprocess_obs(values[:: -(-len(values) // 256)], space, self.normalize_images)
                values = frames.movedim(1, -1).reshape(-1, *scaler.mean.shape)
            scaler.update(values)


class CnnPolicy(MlpPolicy):
    """``MlpPolicy`` with a convolutional features extractor, for images."""

    default_extractor = ImageExtractor


class MultiInputPolicy(MlpPolicy):
    """``MlpPolicy`` for Dict observations."""

    default_extractor = DictExtractor


class MlpHistoryPolicy(MlpPolicy):
    """
    A policy with a recurrent history encoder between the features and the head.

    :param encoder: "gru", "lstm" or "mlp" (the thesis')
    :param history_size: width of the encoder's output
    :param kwargs: as for ``MlpPolicy``
    """

    is_recurrent = True

    def __init__(self, *args: Any, encoder: str = "gru", history_size: int = 32, **kwargs: Any):
        self.encoder, self.history_size = encoder, history_size
        # The critic reads the encoder's output and never trains it, so a second extractor would be unused.
        kwargs["share_features_extractor"] = True
        super().__init__(*args, **kwargs)

    @property
    def latent_dim(self) -> int:
        return self.history.output_dim

    @property
    def direct_feature_count(self) -> int:
        return super().direct_feature_count if self.history.uses_change else 0

    def _build_mlp_extractor(self) -> None:
        self.history = HistoryEncoder(self.features_dim, self.encoder, self.history_size)
        self.state_dim = self.history.state_dim
        super()._build_mlp_extractor()

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "encoder": self.encoder, "history_size": self.history_size}

    def advance(self, observations: PyTorchObs, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        return self.history.step(self.embed(observations), state)

    def _embed_sequences(self, sequences: Sequences) -> th.Tensor:
        features = self.embed(map_observations(lambda part: part.flatten(0, 1), sequences.observations))
        return features.unflatten(0, sequences.episode_starts.shape)

    def unroll(self, sequences: Sequences) -> th.Tensor:
        features = self._embed_sequences(sequences)
        return self.history(features, sequences.initial_state, sequences.episode_starts).flatten(0, 1)

    @th.no_grad()
    def update_scaling(self, sequences: Sequences) -> None:
        super().update_scaling(sequences)
        # Training sets the scale of learned features, so rescaling them would only perturb the policy.
        if not self.features_extractor.has_parameters:
            changes = self._embed_sequences(sequences).diff(dim=0)[~sequences.episode_starts[1:]]
            if len(changes):
                self.history.change_scaler.update(changes)

    def extract_features(self, *args: Any, **kwargs: Any) -> th.Tensor:
        raise TypeError(_MISSING_STATE_MESSAGE)

    def predict_values(self, obs: Any) -> th.Tensor:
        if not isinstance(obs, CriticInputs):
            raise TypeError(_MISSING_STATE_MESSAGE)
        return super().predict_values(obs)


class CnnHistoryPolicy(MlpHistoryPolicy):
    """``MlpHistoryPolicy`` with a convolutional features extractor, for images."""

    default_extractor = ImageExtractor


class MultiInputHistoryPolicy(MlpHistoryPolicy):
    """``MlpHistoryPolicy`` for Dict observations."""

    default_extractor = DictExtractor


_HISTORY_POLICIES = {cls.__name__: cls for cls in (MlpHistoryPolicy, CnnHistoryPolicy, MultiInputHistoryPolicy)}
MARKOV_POLICY_ALIASES = {cls.__name__: cls for cls in (MlpPolicy, CnnPolicy, MultiInputPolicy)} | _HISTORY_POLICIES
HISTORY_POLICY_ALIASES = {
    name.replace("History", ""): cls for name, cls in _HISTORY_POLICIES.items()
} | _HISTORY_POLICIES
