"""A manager and its skills, combined into one policy for the environment without the ``SkillWrapper``."""

import io
import zipfile
from dataclasses import dataclass
from itertools import starmap
from typing import Any, Self

import cloudpickle
import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

import sb3_maxent.migration as migration
from sb3_maxent.atomic_files import PathOrFile
from sb3_maxent.rollout.normalization import Statistics, read_statistics
from sb3_maxent.serialization.archive import read_archive, write_archive
from sb3_maxent.serialization.manifest import UnregisteredNameError
from sb3_maxent.serialization.model_files import describe_foreign_bytecode
from sb3_maxent.serialization.pickles import has_foreign_bytecode, parse_pickle, resolve_records
from sb3_maxent.skills.controller import AgentPart, Controller, add_batch_axis
from sb3_maxent.skills.frozen import FrozenPolicy, SkillSet
from sb3_maxent.skills.policy import get_batch_size
from sb3_maxent.spaces.observations import map_observations
from sb3_maxent.validation.arguments import check_state_is_passed
from sb3_maxent.vec_env.tensor_env import get_vec_normalize


class Hierarchy:
    """
    Copies the manager's current weights, with any VecNormalize statistics.

    :param manager: a model that was trained on a ``SkillWrapper``
    :param env: that wrapper, with any VecNormalize, if the manager has no environment because it was loaded
    """

    def __init__(self, manager: Any, env: Any = None):
        env = manager.get_env() if env is None else env
        self.manager, self.controller = FrozenPolicy.from_model(manager), _find_controller(env)
        if (statistics := read_statistics(get_vec_normalize(env))) is not None:
            self.manager = self.manager._replace(statistics=statistics)
        if getattr(manager.action_space, "n", None) != (n_skills := self.controller.skills.n_skills):
            raise ValueError(f"The manager has action_space={manager.action_space}, but there are {n_skills} skills.")

    def predict(
        self, observation: Any, state: Any = None, episode_start: np.ndarray | None = None, deterministic: bool = False
    ) -> tuple[np.ndarray, tuple[Any, ...]]:
        """
        As SB3's ``predict``. Pass the returned state to the next call: its first two elements are each environment's
        skill index and the number of remaining steps of that skill.

        :param deterministic: applies to both the manager and the skills
        """
        check_state_is_passed(self, state is None and episode_start is None)
        size, controller = get_batch_size(observation, self.manager.observation_space), self.controller
        observations = map_observations(np.asarray, observation) if size else add_batch_axis(observation)
        skills, remaining, manager_state, skill_states = state or (*np.zeros((2, size or 1), dtype=np.int64), None, {})
        starts = np.broadcast_to(False if episode_start is None else episode_start, size or 1).astype(bool)
        if (expired := starts | (remaining == 0)).any():
            inputs = self.manager.normalize_observations(observations)
            selected, next_state = self.manager.policy.predict(inputs, manager_state, starts, deterministic)
            skills = np.where(expired, selected, skills)
            remaining = np.where(expired, controller.switch_time, remaining)
            manager_state = next_state if manager_state is None else _merge_states(expired, next_state, manager_state)
            skill_states = {i: old and _merge_states(expired, [0] * len(old), old) for i, old in skill_states.items()}
        deterministic = deterministic or controller.deterministic
        generator = None if deterministic else np.random.default_rng(np.random.randint(2**31))
        views, skill_states = controller.get_agent_view(observations), dict(skill_states)
        actions = controller.skills.compute_actions(views, skills, skill_states, generator)
        return actions if size else actions[0], (skills, remaining - 1, manager_state, skill_states)

    def save(self, path: PathOrFile) -> None:
        """Write one zip. Like SB3's, it contains pickles, so loading it can run code."""
        contents, controller = io.BytesIO(), self.controller
        members = [self.manager, *controller.skills.members]
        with zipfile.ZipFile(contents, "w") as archive:
            archive.writestr("agent_part.pkl", cloudpickle.dumps(controller.agent_part))
            for index, member in enumerate(members):
                archive.writestr(f"policy_{index}.pkl", member.to_bytes())
        settings = {"switch_time": int(controller.switch_time), "deterministic": bool(controller.deterministic)}
        statistics = [member.statistics for member in members]
        write_archive(path, contents, {"algorithm": "Hierarchy", **settings, "vec_normalize": statistics})

    @classmethod
    def load(cls, path: PathOrFile, custom_objects: dict[str, Any] | None = None, *, unpickle: bool = True) -> Self:
        """
        :param custom_objects: replacements for "agent_part", "policy_class" or arguments of the policies that hold
            bytecode of another Python version
        :param unpickle: False runs no code from the file, and rejects a file that needs any
        """
        manifest, contents = read_archive(path, ["Hierarchy"])
        archive, hierarchy = zipfile.ZipFile(contents), cls.__new__(cls)
        reader = _MemberReader(path, archive, manifest.get("python_version"), custom_objects or {}, unpickle)
        hierarchy.manager, *members = starmap(reader.read_policy, enumerate(manifest["vec_normalize"]))
        agent_part, skills = reader.read_agent_part(), SkillSet(members)
        hierarchy.controller = Controller(skills, manifest["switch_time"], agent_part, manifest["deterministic"])
        return hierarchy


@dataclass
class _MemberReader:
    """Unpickles the members of a ``Hierarchy`` zip where that is permitted, and reads the others as data."""

    path: PathOrFile
    archive: zipfile.ZipFile
    python_version: str | None
    custom_objects: dict[str, Any]
    unpickle: bool

    def read_policy(self, index: int, statistics: Statistics | None) -> FrozenPolicy:
        policy_class, arguments, arrays = self._parse_policy(self.archive.read(f"policy_{index}.pkl"))
        weights = {name: th.tensor(array) for name, array in arrays.items()}
        return FrozenPolicy.from_weights(policy_class, arguments, weights, statistics)

    def _parse_policy(self, payload: bytes) -> tuple[type[BasePolicy], dict[str, Any], dict[str, np.ndarray]]:
        if self._may_unpickle(payload):
            return migration.unpickle(payload)
        policy_class, arguments, weights = parse_pickle(payload)
        arguments = {
            name: BasePolicy._dummy_schedule if name == "lr_schedule" else self._resolve_value(name, value)
            for name, value in arguments.items()
        }
        policy_class = self._resolve_value("policy_class", policy_class)
        return policy_class, arguments, self._resolve_value("weights", weights)

    def read_agent_part(self) -> AgentPart:
        payload = self.archive.read("agent_part.pkl")
        if "agent_part" in self.custom_objects:
            return self.custom_objects["agent_part"]
        if self._may_unpickle(payload):
            return migration.unpickle(payload)
        return self._resolve_value("agent_part", parse_pickle(payload))

    def _may_unpickle(self, payload: bytes) -> bool:
        return self.unpickle and not has_foreign_bytecode(payload, self.python_version)

    def _resolve_value(self, name: str, value: Any) -> Any:
        try:
            return resolve_records(value)
        except UnregisteredNameError as error:
            if name in self.custom_objects:
                return self.custom_objects[name]
            if self.unpickle:
                raise ValueError(describe_foreign_bytecode(self.path, name, self.python_version)) from None
            raise ValueError(
                f"{name} in {self.path} needs {error}, which is not part of sb3_maxent: if you trust the file, open it "
                "in Python with Hierarchy.load, which unpickles it."
            ) from None


def _merge_states(mask: np.ndarray, new_state: Any, old_state: Any) -> tuple[np.ndarray, ...]:
    """Take the recurrent ``new_state`` where ``mask`` is set. Axis -2 of each array indexes the environments."""
    return tuple(np.where(mask[:, None], new, old) for new, old in zip(new_state, old_state, strict=True))


def _find_controller(env: Any) -> Controller:
    if isinstance(env, VecEnv):
        controller = getattr(env, "controller", None)
        controller = controller or (env.has_attr("controller") and env.get_attr("controller", 0)[0])
    else:
        controller = env is not None and env.has_wrapper_attr("controller") and env.get_wrapper_attr("controller")
    if not isinstance(controller, Controller):
        raise ValueError(f"{env} has no SkillWrapper: pass the one that the manager was trained on, as env.")
    return controller
