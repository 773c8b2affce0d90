"""Writing an explorer's episodes as a Minari dataset."""

import shutil
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from operator import itemgetter
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecTransposeImage

from sb3_maxent.evaluation.sampling import open_vec_env
from sb3_maxent.rollout.actors import PolicyActor
from sb3_maxent.rollout.algorithm import limit_threads
from sb3_maxent.rollout.collection import Actor, Decision, RolloutState, collect_rollout
from sb3_maxent.spaces.checks import check_spaces_match
from sb3_maxent.spaces.observations import convert_to_arrays, get_subspaces, map_observations
from sb3_maxent.transfer.loading import copy_standalone_policy
from sb3_maxent.validation.arguments import check_count, convert_numpy_scalars
from sb3_maxent.validation.extras import import_optional_module
from sb3_maxent.vec_env.batch import EnvIdOrFactory
from sb3_maxent.vec_env.conversion import CPU, AnyEnv, convert_to_tensor_env
from sb3_maxent.vec_env.tensor_env import StepResult, get_vec_normalize
from sb3_maxent.wrappers.horizon import has_env_attribute
from sb3_maxent.wrappers.text import remove_text_entries

_MAX_ENV_COUNT, _MIN_STEPS_PER_ENV = 16, 5000
_ROLLOUT_STEPS = 256


@convert_numpy_scalars
def collect_dataset(
    explorer: Any, env: AnyEnv | EnvIdOrFactory, n_steps: int, dataset_id: str, seed: int | None = None, **metadata: Any
) -> Any:
    """
    Run the explorer, and save its episodes with the environment's rewards. Return the ``minari.MinariDataset``.

    :param explorer: a model, or the path of its zip
    :param env: an id, a function, an environment, a VecEnv or a VectorEnv
    :param n_steps: rounded up to a multiple of the number of environments. Each one's last episode is truncated.
    :param dataset_id: as in Minari, such as "maze/explorer-v0". It must not exist yet.
    :param seed: for the environments and the actions
    :param metadata: for ``minari.create_dataset_from_buffers``, such as ``author`` and ``description``
    """
    check_count("n_steps", n_steps)
    minari = import_optional_module("minari", "minari")
    import_optional_module("h5py", "minari")
    minari.dataset.minari_dataset.parse_dataset_id(dataset_id)  # Raises for an invalid id.
    if (dataset_path := minari.storage.get_dataset_path(dataset_id)).exists():
        raise ValueError(f"dataset_id={dataset_id!r} exists: use a new version, or call minari.delete_dataset.")
    policy, env_count = copy_standalone_policy(explorer), int(np.clip(n_steps // _MIN_STEPS_PER_ENV, 1, _MAX_ENV_COUNT))
    with open_vec_env(env, env_count) as vec_env, limit_threads(policy), warnings.catch_warnings(), ExitStack() as undo:
        if get_vec_normalize(vec_env) is not None:
            raise ValueError("env normalizes its observations, and a dataset holds raw ones: remove VecNormalize.")
        check_spaces_match(policy, vec_env)
        batch = vec_env.venv if isinstance(vec_env, VecTransposeImage) else vec_env
        episodes = _iterate_episodes(vec_env, PolicyActor(policy, records=False), -(-n_steps // batch.num_envs), seed)
        buffers = (_make_episode_buffer(minari, batch.observation_space, *episode) for episode in episodes)
        arguments: dict[str, Any] = {"observation_space": batch.observation_space, "action_space": batch.action_space}
        # Minari's default, JPEG, would change the observations.
        arguments |= {"algorithm_name": "sb3_maxent explorer", "jpeg_encoding": False, **metadata}
        warnings.filterwarnings("ignore", r"`\w+` is set to None|env_spec is None")
        undo.callback(shutil.rmtree, dataset_path, ignore_errors=True)
        dataset = minari.create_dataset_from_buffers(dataset_id, buffers, _find_spec(env, batch), **arguments)
        undo.pop_all()
    return dataset


def _find_spec(env: Any, batch: VecEnv) -> EnvSpec | None:
    """The spec from which Minari rebuilds the environment, if it covers every wrapper."""
    spec = remove_text_entries(env).spec if isinstance(env, gym.Env) else None
    if spec is None and not isinstance(batch, VecEnvWrapper) and has_env_attribute(batch, "spec"):
        spec = batch.get_attr("spec", 0)[0]
    is_complete = isinstance(spec, EnvSpec) and all(x.kwargs is not None for x in spec.additional_wrappers)
    return spec if is_complete else None


def _iterate_episodes(env: VecEnv, actor: Actor, step_count: int, seed: int | None) -> Iterator[tuple[Any, ...]]:
    """Yield each episode's observations, actions, rewards and whether it terminated, soon after it ends."""
    rng, tensor_env = np.random.default_rng(seed), convert_to_tensor_env(env, CPU)
    state = RolloutState.from_reset(tensor_env, int(rng.integers(2**30)))

    def start_episode(row: int) -> tuple[list[Any], ...]:
        return [map_observations(itemgetter(row), convert_to_arrays(state.observations))], [], []

    running_episodes, ended_episodes = list(map(start_episode, range(env.num_envs))), list[tuple[Any, ...]]()

    def record_step(decision: Decision, step: StepResult) -> bool:
        reached, actions = convert_to_arrays(step.final_observations), decision.clipped_actions.numpy().copy()
        for row, (reward, is_valid) in enumerate(zip(step.rewards.tolist(), step.valid.tolist(), strict=True)):
            if is_valid:
                values = map_observations(itemgetter(row), reached), actions[row], reward
                for field, value in zip(running_episodes[row], values, strict=True):
                    field.append(value)
        for row in range(env.num_envs) if state.step_count == step_count else step.ended_rows:
            if running_episodes[row][1]:
                ended_episodes.append((*running_episodes[row], bool(step.terminated[row])))
            running_episodes[row] = start_episode(row)
        return True

    while (remaining_steps := step_count - state.step_count) > 0:
        action_seed = int(rng.integers(2**30))
        collect_rollout(tensor_env, actor, state, min(remaining_steps, _ROLLOUT_STEPS), action_seed, record_step)
        yield from ended_episodes
        ended_episodes.clear()


def _make_episode_buffer(
    minari: Any,
    space: spaces.Space,
    observations: list[Any],
    actions: list[Any],
    rewards: list[float],
    terminated: bool,
) -> Any:
    stacked = map_observations(lambda *steps: np.array(steps), *observations)
    parts = stacked if isinstance(stacked, dict) else {None: stacked}
    for key, subspace in get_subspaces(space).items():
        if parts[key].shape[1:] != subspace.shape:  # SB3 has moved an image's channels to the front.
            parts[key] = np.moveaxis(parts[key], 1, -1)
    is_last = np.arange(len(rewards)) == len(rewards) - 1
    return minari.data_collector.EpisodeBuffer(
        observations=parts.get(None, parts), actions=np.array(actions), rewards=np.array(rewards),
        terminations=is_last & terminated, truncations=is_last & (not terminated), infos={},
    )  # fmt: skip
