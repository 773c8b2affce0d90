"""A skill-conditioned policy: one network for all skills."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.preprocessing import is_image_space, maybe_transpose, preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import is_vectorized_observation

from sb3_maxent.common.extractors import DictExtractor, ImageExtractor
from sb3_maxent.common.scaling import Scaler
from sb3_maxent.common.stepwise_policy import StepwisePolicy
from sb3_maxent.spaces.actions import reshape_and_clip_actions
from sb3_maxent.spaces.checks import check_spaces_supported
from sb3_maxent.spaces.observations import Observations, copy_to_tensors, get_subspaces, map_observations
from sb3_maxent.validation.arguments import check_choice, check_state_is_passed


class SkillExtractor(BaseFeaturesExtractor):
    """
    Maps a flat observation, concatenated with a one-hot skill z, to (o, z), plus o ⊗ z if ``bilinear``.

    :param make_encoder: builds the features extractor that computes o from the scaled observation; None omits it
    """

    def __init__(
        self,
        observation_space: spaces.Box,
        n_skills: int,
        bilinear: bool,
        make_encoder: Callable[[], BaseFeaturesExtractor] | None = None,
    ):
        self.observation_size, self.bilinear = observation_space.shape[0] - n_skills, bilinear
        encoder = None if make_encoder is None else make_encoder()
        feature_count = self.observation_size if encoder is None else encoder.features_dim
        super().__init__(observation_space, feature_count + n_skills + bilinear * feature_count * n_skills)
        self.scaler, self.encoder = Scaler((self.observation_size,)), encoder

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        observations, skills = self.scaler(inputs[:, : self.observation_size]), inputs[:, self.observation_size :]
        if self.encoder is not None:
            observations = self.encoder(_unflatten_observations(self.encoder._observation_space, observations))
        products = [(observations[:, :, None] * skills[:, None]).flatten(1)] if self.bilinear else []
        return th.cat([observations, skills, *products], dim=1)


class SkillPolicy(StepwisePolicy):
    """
    SB3's actor-critic, over the flattened observation concatenated with the skill. Its state is the one-hot skill.

    :param integration: "bilinear" gives each skill its own first-layer weights; "concat" only its own biases
    :param features_extractor_class: encodes the observation before the concatenation. Images get a CNN by default.
    """

    features_extractor: SkillExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        n_skills: int = 6,
        integration: str = "bilinear",
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ):
        check_choice("integration", integration, ("bilinear", "concat"))
        check_spaces_supported(observation_space, action_space)
        if kwargs.get("use_sde"):
            raise ValueError("Skills do not support gSDE: pass use_sde=False.")
        if features_extractor_class is None and any(map(is_image_space, get_subspaces(observation_space).values())):
            features_extractor_class = DictExtractor if isinstance(observation_space, spaces.Dict) else ImageExtractor
        self._encoder_arguments = {
            "features_extractor_class": features_extractor_class,
            "features_extractor_kwargs": features_extractor_kwargs,
        }
        self._agent_space, self.integration = observation_space, integration
        self.n_skills = self.state_dim = n_skills
        input_space = spaces.Box(-np.inf, np.inf, (spaces.flatdim(observation_space) + n_skills,), np.float32)
        extractor_kwargs: dict[str, Any] = {"n_skills": n_skills, "bilinear": integration == "bilinear"}
        if features_extractor_class is not None:
            encoder_kwargs = features_extractor_kwargs or {}
            extractor_kwargs["make_encoder"] = partial(features_extractor_class, observation_space, **encoder_kwargs)
        kwargs |= {"features_extractor_class": SkillExtractor, "features_extractor_kwargs": extractor_kwargs}
        super().__init__(input_space, action_space, lr_schedule, **kwargs)

    @property
    def agent_space(self) -> spaces.Space:
        return self._agent_space

    def flatten_observations(self, observations: Observations) -> th.Tensor:
        """Shape (n, size), with discrete parts one-hot and images in [0, 1]."""
        parts = [
            preprocess_obs(observations[key] if isinstance(observations, dict) else observations, space).flatten(1)  # type: ignore[union-attr]
            for key, space in get_subspaces(self.agent_space).items()
        ]
        return parts[0] if len(parts) == 1 else th.cat(parts, dim=1)

    def _make_policy_input(self, observations: Observations, state: th.Tensor) -> th.Tensor:
        return th.cat([self.flatten_observations(observations), state], dim=1)

    def advance(self, observations: Observations, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        return self.pi_features_extractor(self._make_policy_input(observations, state)), state

    def convert_inputs(self, observations: Any, skills: np.ndarray) -> tuple[Observations, th.Tensor]:
        """Convert NumPy observations and one skill index per row to the arguments of ``advance``."""

        def convert_part(space: Any, part: Any) -> th.Tensor:
            part = maybe_transpose(np.asarray(part), space).reshape(len(skills), *space.shape or (1,))
            return copy_to_tensors(part, self.device)

        space = self.agent_space
        tensors = map_observations(convert_part, dict(space) if isinstance(space, spaces.Dict) else space, observations)
        # A row whose skill belongs to another policy gets an all-zero state.
        return tensors, copy_to_tensors((skills[:, None] == np.arange(self.n_skills)).astype(np.float32), self.device)

    def get_scalers(self) -> list[Scaler]:
        return [module for module in self.modules() if isinstance(module, Scaler)]

    def absorb_normalization(self, key: str | None, mean: th.Tensor, std: th.Tensor, clip: float) -> None:
        sizes = {name: spaces.flatdim(space) for name, space in get_subspaces(self.agent_space).items()}
        part_mask = th.tensor(np.repeat([name == key for name in sizes], list(sizes.values())), device=self.device)
        means = th.zeros(part_mask.shape, device=self.device).masked_scatter(part_mask, mean)
        stds = th.ones(part_mask.shape, device=self.device).masked_scatter(part_mask, std)
        for scaler in self.get_scalers():
            scaler.fold_normalization(means, stds, th.where(part_mask, clip, th.finfo(th.float32).max))

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        skill: ArrayLike | None = None,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """
        As SB3's ``predict``.

        :param skill: one index for all observations, or one per observation. If None, a skill is sampled at each
            episode start and kept in the returned state; if ``deterministic``, skills are assigned round-robin.
        """
        batch_size = get_batch_size(observation, self.agent_space)
        row_count, n_skills = batch_size or 1, self.n_skills
        check_state_is_passed(self, skill is None and not deterministic and state is None and episode_start is None)
        if skill is None:
            skill = np.arange(row_count) % n_skills if deterministic else np.random.randint(n_skills, size=row_count)
            if state is not None:
                skill = np.where(False if episode_start is None else episode_start, skill, state[0])
        if np.ravel(skill).shape not in [(1,), (row_count,)] or not np.isin(skill, range(n_skills)).all():
            raise ValueError(f"skill={skill!r}: pass an index from 0 to {n_skills - 1}, or one per observation.")
        skills = np.broadcast_to(np.ravel(skill), row_count).astype(np.int64)
        with th.no_grad():
            samples, *_ = self._sample_actions(*self.convert_inputs(observation, skills), deterministic, action_masks)
        actions = reshape_and_clip_actions(samples.cpu().numpy(), self.action_space)
        return actions if batch_size else actions.squeeze(axis=0), (skills,)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        parameters = super()._get_constructor_parameters() | {"observation_space": self.agent_space}
        names = "n_skills", "integration", "share_features_extractor"
        return parameters | {name: getattr(self, name) for name in names} | self._encoder_arguments


def get_batch_size(observation: Any, space: spaces.Space) -> int | None:
    """Return the number of observations in a batch, or None for an unbatched observation."""
    if isinstance(observation, tuple):
        raise ValueError("predict() got the (observation, info) pair of env.reset(): pass the observation alone.")
    if isinstance(space, spaces.Dict):
        key = next(iter(space))
        observation, space = observation[key], space[key]
    # Compare only the number of axes, since SB3 may have moved an image's channels.
    if is_image_space(space):
        return len(observation) if np.ndim(observation) == 4 else None
    return len(observation) if is_vectorized_observation(np.asarray(observation), space) else None


def _unflatten_observations(space: spaces.Space, flat_observations: th.Tensor) -> Observations:
    """Restore the form that SB3's ``preprocess_obs`` gives: Boxes have their shape, and discrete parts are one-hot."""
    if not isinstance(space, spaces.Dict):
        return flat_observations.reshape(-1, *space.shape) if isinstance(space, spaces.Box) else flat_observations
    parts = flat_observations.split([spaces.flatdim(subspace) for subspace in space.values()], dim=1)
    return {key: _unflatten_observations(space[key], part) for key, part in zip(space, parts, strict=True)}  # type: ignore[misc]
