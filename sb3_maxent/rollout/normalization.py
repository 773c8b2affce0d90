"""VecNormalize's observation statistics as plain data, since SB3 leaves them out of a model's zip."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_maxent.common.stepwise_policy import StepwisePolicy
from sb3_maxent.spaces.observations import ArrayObservations, convert_to_arrays, copy_to_tensors, get_subspaces
from sb3_maxent.vec_env.conversion import convert_to_tensor_env
from sb3_maxent.vec_env.tensor_env import StepResult, TensorVecEnv, VecEnvAdapter, get_vec_normalize

Statistics = dict[str, Any]


def match_normalization(
    statistics: Statistics | None, env: VecEnv | None, policy: StepwisePolicy | None = None
) -> Statistics | None:
    """
    The one rule for a model's ``statistics``: they take precedence. They are copied into the VecNormalize of ``env``,
    or without one become part of the input scaling of ``policy``.

    :return: the statistics, if neither could take them. The caller then applies them with ``normalize_observations``.
    """
    if statistics is None:
        return None
    if (wrapper := get_vec_normalize(env)) is not None:
        wrapper.clip_obs, wrapper.epsilon = statistics["clip_obs"], statistics["epsilon"]
        for part in statistics["parts"]:
            moments = _get_running_moments(wrapper)[part["key"]]
            moments.mean, moments.var, moments.count = np.array(part["mean"]), np.array(part["var"]), part["count"]
    elif policy is not None:
        for part in statistics["parts"]:
            shape: Any = get_subspaces(policy.agent_space)[part["key"]].shape
            mean, std = (th.tensor(x, device=policy.device).float() for x in _tile_moments(part, statistics, shape))
            policy.absorb_normalization(part["key"], mean, std, statistics["clip_obs"])
    return statistics if wrapper is None and policy is None else None


@contextmanager
def freeze_normalization(statistics: Statistics | None, env: VecEnv) -> Iterator[Statistics | None]:
    """Yield the result of ``match_normalization``, with any VecNormalize frozen. It is restored afterwards."""
    with ExitStack() as cleanup:
        if (wrapper := unwrap_vec_normalize(env)) is not None:
            cleanup.callback(setattr, wrapper, "training", wrapper.training)
            cleanup.callback(match_normalization, read_statistics(wrapper), env)
            wrapper.training = False
        yield match_normalization(statistics, env)


def read_statistics(wrapper: VecNormalize | None) -> Statistics | None:
    """None if ``wrapper`` does not normalize observations. Each part's key is None unless observations are dicts."""
    if wrapper is None or not wrapper.norm_obs:
        return None
    parts = [
        {"key": key, "mean": moments.mean.tolist(), "var": moments.var.tolist(), "count": float(moments.count)}
        for key, moments in _get_running_moments(wrapper).items()
    ]
    return {"clip_obs": float(wrapper.clip_obs), "epsilon": float(wrapper.epsilon), "parts": parts}


def get_model_statistics(model: object) -> Statistics | None:
    """Those that ``model`` has saved, or else those of the VecNormalize that it is training under."""
    wrapper = model.get_vec_normalize_env() if hasattr(model, "get_vec_normalize_env") else None
    return getattr(model, "vec_normalize_statistics", None) or read_statistics(wrapper)


def normalize_observations(statistics: Statistics, observations: Any, inverse: bool = False) -> ArrayObservations:
    """As VecNormalize's ``normalize_obs`` or its ``inverse``, but also for frames that were stacked afterwards."""
    for part in statistics["parts"]:
        given, clip = observations if (key := part["key"]) is None else observations[key], statistics["clip_obs"]
        mean, std = _tile_moments(part, statistics, given.shape[1:])
        converted = (given * std + mean if inverse else np.clip((given - mean) / std, -clip, clip)).astype(np.float32)
        observations = converted if key is None else {**observations, key: converted}
    return observations


class _StackedFramesAdapter(VecEnvAdapter):
    def step(self, actions: th.Tensor) -> StepResult:
        step, statistics = super().step(actions), read_statistics(self._vec_normalize)
        assert statistics is not None
        frames = normalize_observations(statistics, convert_to_arrays(step.final_observations), inverse=True)
        return step._replace(raw_observations=copy_to_tensors(frames, self.device))


def convert_keeping_frames(env: VecEnv, device: th.device) -> TensorVecEnv:
    """As ``convert_to_tensor_env``, but raw observations include the frames stacked outside a VecNormalize."""
    wrapper = get_vec_normalize(env)
    if wrapper is None or wrapper.observation_space == env.observation_space:
        return convert_to_tensor_env(env, device)
    adapter = _StackedFramesAdapter(env, device)
    adapter.raw_observation_space = env.observation_space
    return adapter


def _tile_moments(part: dict[str, Any], statistics: Statistics, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """The mean and standard deviation for an observation of ``shape``, which may stack frames along any axis."""
    mean, std = np.array(part["mean"]), np.sqrt(np.array(part["var"]) + statistics["epsilon"])
    return tuple(np.tile(moment, np.floor_divide(shape, mean.shape).astype(int)) for moment in (mean, std))


def _get_running_moments(wrapper: VecNormalize) -> dict[Any, RunningMeanStd]:
    return wrapper.obs_rms if isinstance(wrapper.obs_rms, dict) else {None: wrapper.obs_rms}
