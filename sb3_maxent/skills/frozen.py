"""Frozen copies of trained policies, for use as skills."""

import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import cloudpickle
import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array
from numpy.typing import ArrayLike
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_maxent.common.policy_copies import build_policy
from sb3_maxent.rollout.actors import ActionSampler, get_mask_kwargs
from sb3_maxent.rollout.features import FeatureSpec
from sb3_maxent.rollout.normalization import Statistics, get_model_statistics, normalize_observations
from sb3_maxent.serialization.archive import describe_wrong_algorithm, identify_algorithm, read_zip
from sb3_maxent.serialization.manifest import UnregisteredNameError
from sb3_maxent.serialization.model_files import UnloadedArgument, read_attributes
from sb3_maxent.skills.policy import SkillPolicy
from sb3_maxent.spaces.actions import draw_noise

_POLICY_ATTRIBUTES = ("observation_space", "action_space", "n_skills", "integration")


class FrozenPolicy(NamedTuple):
    """:param statistics: the VecNormalize statistics from the policy's training, if any"""

    policy: Any
    statistics: Statistics | None
    arguments: dict[str, Any]

    @classmethod
    def from_model(cls, model: Any) -> Self:
        """:param model: an SB3 model or policy, or the zip of an ``SnnSkills``"""
        if isinstance(model, str | os.PathLike):
            model = read_skills(model)
        if not isinstance(policy := getattr(model, "policy", model), BasePolicy):
            raise ValueError(f"Cannot freeze {model!r}: pass an SB3 model or policy, or the zip of an SnnSkills.")
        # Some policies do not report all their arguments, such as sb3-contrib's LSTM sizes.
        arguments = policy._get_constructor_parameters() | getattr(model, "policy_kwargs", {})
        return cls.from_weights(type(policy), arguments, policy.state_dict(), get_model_statistics(model))

    @classmethod
    def from_weights(
        cls,
        policy_class: type[BasePolicy],
        arguments: dict[str, Any],
        weights: dict[str, th.Tensor],
        statistics: Statistics | None,
    ) -> Self:
        policy = build_policy(policy_class, arguments, weights)
        policy.set_training_mode(False)
        return cls(policy, statistics, deepcopy(arguments))

    def to_bytes(self) -> bytes:
        weights = {name: tensor.numpy() for name, tensor in self.policy.state_dict().items()}
        return cloudpickle.dumps((type(self.policy), self.arguments, weights))

    @property
    def observation_space(self) -> spaces.Space:
        return getattr(self.policy, "agent_space", self.policy.observation_space)

    @property
    def n_skills(self) -> int:
        return getattr(self.policy, "n_skills", 1)

    def normalize_observations(self, observations: Any) -> Any:
        return observations if self.statistics is None else normalize_observations(self.statistics, observations)


@dataclass
class SavedSkills:
    """The attributes of a saved ``SnnSkills`` that acting and evaluation use."""

    policy: SkillPolicy
    vec_normalize_statistics: Statistics | None
    mi_features: FeatureSpec
    cell_size: ArrayLike | None


def read_skills(path: Any) -> SavedSkills:
    """Open the zip of an ``SnnSkills`` without unpickling it."""
    contents = read_zip(path)
    if identify_algorithm(path, contents) != "SnnSkills":
        raise ValueError(describe_wrong_algorithm(path, contents, "SnnSkills"))
    suggestion = f"if you trust the file, call SnnSkills.load({str(path)!r}), which unpickles it, and pass that model."
    try:
        names = [*_POLICY_ATTRIBUTES, "policy_class", "policy_kwargs", "cell_size"]
        attributes = read_attributes(path, contents, names)
        statistics = read_attributes(path, contents, ["vec_normalize_statistics"])["vec_normalize_statistics"]
    except UnregisteredNameError as error:
        raise ValueError(f"{path} needs {error}, which is not part of sb3_maxent: {suggestion}") from None
    try:
        mi_features = read_attributes(path, contents, ["mi_features"])["mi_features"]
    except UnregisteredNameError:
        mi_features = UnloadedArgument(f"mi_features in {path} is a function: pass mi_features=..., or {suggestion}")
    arguments = {name: attributes[name] for name in _POLICY_ATTRIBUTES} | attributes["policy_kwargs"]
    weights: Any = load_from_zip_file(contents, load_data=False, device="cpu")[1]["policy"]
    policy = build_policy(attributes["policy_class"], {"lr_schedule": BasePolicy._dummy_schedule, **arguments}, weights)
    return SavedSkills(policy, statistics, mi_features, attributes["cell_size"])


class SkillSet:
    """The skills of one or more policies, indexed consecutively."""

    def __init__(self, members: Sequence[FrozenPolicy]):
        if not members:
            raise ValueError("skills=[] is empty: pass a model, a zip path, or a list of them.")
        self.members, self._samplers = list(members), dict[int, ActionSampler]()
        self.observation_space, self.action_space = members[0].observation_space, members[0].policy.action_space
        for index, member in enumerate(members):
            actual, expected = ((m.observation_space, m.policy.action_space) for m in (member, members[0]))
            if actual != expected:
                raise ValueError(f"skills[{index}] has the spaces {actual}, but skills[0] has {expected}.")
        self._skill_offsets = np.cumsum([0, *(member.n_skills for member in members)])
        self.n_skills = int(self._skill_offsets[-1])

    @classmethod
    def from_models(cls, skills: Any) -> Self:
        return cls(list(map(FrozenPolicy.from_model, skills if isinstance(skills, list | tuple) else [skills])))

    def compute_actions(
        self,
        observations: Any,
        skills: np.ndarray,
        states: dict[int, Any],
        generator: np.random.Generator | None,
        action_masks: th.Tensor | None = None,
    ) -> np.ndarray:
        """
        Return one action per row of the batch. With ``generator=None``, the actions are deterministic.

        :param states: the recurrent state by member index, updated in place; empty after each skill selection
        :param action_masks: as from ``TensorVecEnv.get_action_masks``
        """
        masks = th.zeros(len(skills), 0, dtype=th.bool) if action_masks is None else action_masks

        def compute_member_actions(index: int) -> np.ndarray:
            member = self.members[index]
            policy, inputs = member.policy, member.normalize_observations(observations)
            if not isinstance(policy, SkillPolicy):
                kwargs = get_mask_kwargs(policy, masks)
                state, starts = states.get(index), np.full(len(skills), index not in states)
                actions, states[index] = policy.predict(inputs, state, starts, generator is None, **kwargs)
                return actions
            if index not in self._samplers:
                self._samplers[index] = ActionSampler(policy)
            noise = draw_noise(self.action_space, generator or np.random.default_rng(0), len(skills)) * bool(generator)
            tensors = policy.convert_inputs(inputs, skills - self._skill_offsets[index])
            return self._samplers[index](*tensors, th.from_numpy(noise), masks)[0].numpy().copy()

        if len(self.members) == 1:
            return compute_member_actions(0)
        member_indices = np.searchsorted(self._skill_offsets, skills, "right") - 1
        actions: Any = create_empty_array(self.action_space, len(skills))
        for index in np.unique(member_indices).tolist():
            actions[member_indices == index] = compute_member_actions(index)[member_indices == index]
        return actions

    def __getstate__(self) -> dict[str, Any]:
        """Omit ``_samplers``, since a captured graph cannot be pickled."""
        return {**vars(self), "_samplers": {}}
