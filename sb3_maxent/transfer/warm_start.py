"""Initialization of a task learner from an explorer."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib import TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.common.policies import MlpPolicy
from sb3_maxent.common.policy_copies import copy_policy
from sb3_maxent.common.transfer_extractors import ExplorerExtractor
from sb3_maxent.rollout.actors import PolicyActor, PredictActor, RandomActor
from sb3_maxent.rollout.algorithm import limit_threads, warn_about_action_masks
from sb3_maxent.rollout.collection import Actor, RolloutState, collect_rollout
from sb3_maxent.rollout.normalization import match_normalization
from sb3_maxent.rollout.sparse_trpo import SparseRewardTRPO
from sb3_maxent.rollout.storage import Rollout
from sb3_maxent.rollout.trpo import RolloutTRPO
from sb3_maxent.spaces.checks import check_spaces_match
from sb3_maxent.spaces.devices import resolve_device
from sb3_maxent.transfer.buffers import QuietDictRolloutBuffer, QuietRolloutBuffer
from sb3_maxent.transfer.defaults import (
    get_policy_name,
    get_sparse_trpo_settings,
    get_warm_start_settings,
    make_task_env,
)
from sb3_maxent.transfer.distillation import RecordingActor, copy_layers, imitate_policy
from sb3_maxent.transfer.loading import Source, load_source
from sb3_maxent.transfer.observation_map import ObservationMap, get_extractor_kwargs, map_policy
from sb3_maxent.transfer.recurrent_trpo import RecurrentTRPO
from sb3_maxent.transfer.replay import store_transitions
from sb3_maxent.validation.arguments import check_count, convert_numpy_scalars
from sb3_maxent.vec_env.batch import EnvIdOrFactory
from sb3_maxent.vec_env.conversion import CPU, AnyEnv, convert_to_tensor_env
from sb3_maxent.vec_env.tensor_env import ActionMaskReader, get_vec_normalize

_PROBE_STEPS = 5
_OVERRIDABLE_ARGUMENTS = ("net_arch", "ortho_init", "share_features_extractor", "optimizer_class", "optimizer_kwargs")
_CRITIC_PREFIXES = ("value_net.", "mlp_extractor.value_net.", "critic", "lstm_critic.")
_STOCK_POLICY_ALGORITHMS = (SAC, TD3, DQN, RecurrentPPO, MaskablePPO)


@convert_numpy_scalars
def warm_start(
    algorithm: type[BaseAlgorithm],
    explorer: Any,
    env: AnyEnv | EnvIdOrFactory,
    *,
    observation_map: ObservationMap | None = None,
    explorer_steps: int = 10_000,
    **kwargs: Any,
) -> Any:
    """
    Build a model that acts as the explorer does, with a new critic and optimizer, ready for ``learn()``.

    Weights are copied where the architectures allow it, and otherwise trained to imitate the explorer. An off-policy
    model's replay buffer starts with the explorer's transitions. An on-policy critic starts at the value of never
    reaching a goal, which is estimated from five steps, so the policy is unchanged until the first reward.

    :param algorithm: TRPO, PPO, RecurrentPPO, MaskablePPO, SAC, TD3 or DQN. With a history explorer, TRPO gives a
        ``RecurrentTRPO``.
    :param explorer: an explorer or a fine-tuned agent, or the path of its zip
    :param env: the task: an id or a factory, from which 16 environments are built, or one for an off-policy algorithm;
        one environment; a VecEnv; or a VectorEnv
    :param observation_map: where the explorer's observation is in the task's: indices, a key, a list of keys, or a dict
        from keys to indices. The weights of the other entries start at zero.
    :param explorer_steps: that the explorer takes in ``env`` for a replay buffer or for imitation. The model's
        ``num_timesteps`` does not count them.
    :param kwargs: for the algorithm. By default an on-policy update takes about 2048 steps over all environments, and
        TRPO has the defaults of ``RecurrentTRPO``. If the five steps have a constant reward and ``target_kl`` is not
        given, TRPO takes 512 steps per update, and its KL limit follows the number of rewards among them.
    """
    check_count("explorer_steps", explorer_steps)
    if not isinstance(algorithm, type) or not issubclass(algorithm, (TRPO, PPO, *_STOCK_POLICY_ALGORITHMS)):
        raise ValueError(
            f"{getattr(algorithm, '__name__', algorithm)!r} cannot start from an explorer: pass one of the classes "
            "TRPO, PPO, RecurrentPPO, MaskablePPO, SAC, TD3 and DQN."
        )
    source, task_env = load_source(explorer), make_task_env(env, algorithm)
    frozen_names = {name for name, parameter in source.policy.named_parameters() if not parameter.requires_grad}
    teacher = _prepare_teacher(source, task_env, observation_map)
    kwargs["device"] = resolve_device(kwargs.get("device", "auto"), task_env.observation_space)
    user_policy_kwargs = kwargs.pop("policy_kwargs", None) or {}
    is_on_policy = issubclass(algorithm, OnPolicyAlgorithm)
    constant_reward = _find_constant_reward(task_env, kwargs.get("seed")) if is_on_policy else None
    if isinstance(teacher, MlpPolicy) and issubclass(algorithm, TRPO | PPO):
        overrides = _get_policy_overrides(source.policy, user_policy_kwargs)
        model: Any = _build_exact_model(algorithm, teacher, task_env, frozen_names, overrides, constant_reward, kwargs)
    else:
        model = _build_student(algorithm, source._replace(policy=teacher), task_env, user_policy_kwargs, kwargs)
        _initialize_student(model, teacher, -(-explorer_steps // task_env.num_envs))
    if not isinstance(model, RolloutTRPO | MaskablePPO):
        warn_about_action_masks(model)
    if isinstance(model, OnPolicyAlgorithm) and model.gamma < 1:
        model.policy.value_net.weight.data.zero_()
        model.policy.value_net.bias.data.fill_((constant_reward or 0) / (1 - model.gamma))
    # A zip does not hold VecNormalize's statistics, so `load_source` must know whether the policy needs them.
    vars(model)["normalizes_observations"] = get_vec_normalize(task_env) is not None
    return model


def _find_constant_reward(env: VecEnv, seed: int | None) -> float | None:
    """The reward of most of a few random steps, or None if they vary."""
    if seed is not None:
        with suppress(NotImplementedError):  # Some VecEnvs are seeded only at construction.
            env.seed(seed)
    rewards = _collect_steps(env, RandomActor(env.action_space), _PROBE_STEPS, seed=0).rewards.numpy()
    return median_reward if np.mean(rewards == (median_reward := float(np.median(rewards)))) > 0.75 else None


def _prepare_teacher(source: Source, env: VecEnv, observation_map: ObservationMap | None) -> BasePolicy:
    """A copy of the source's policy that takes the observations of ``env``."""
    policy, statistics = copy_policy(source.policy, source.policy_kwargs), source.statistics
    is_explorer_policy = isinstance(policy, MlpPolicy)
    if observation_map is not None:
        if not isinstance(policy, MlpPolicy):
            raise ValueError(f"observation_map cannot extend a {type(policy).__name__}: pass the explorer instead.")
        statistics = match_normalization(statistics, None, policy)
        policy = map_policy(policy, env.observation_space, observation_map)
    check_spaces_match(policy, env, "pass observation_map to warm_start")
    if statistics is None and get_vec_normalize(env) is not None:
        raise ValueError(
            "The task normalizes its observations, but the explorer takes raw ones and scales them itself: "
            "use VecNormalize(env, norm_obs=False)."
        )
    if match_normalization(statistics, env, policy if is_explorer_policy else None) is not None:  # type: ignore[arg-type]
        raise ValueError(f"The {type(policy).__name__} takes normalized observations: wrap the task in VecNormalize.")
    return policy


def _build_exact_model(
    algorithm: Any,
    teacher: MlpPolicy,
    env: VecEnv,
    frozen_names: set[str],
    overrides: dict[str, Any],
    constant_reward: float | None,
    kwargs: dict[str, Any],
) -> OnPolicyAlgorithm:
    """TRPO and PPO train the explorer's own policy class."""
    # The stock TRPO supports neither frozen parameters nor action masks.
    if algorithm is TRPO and (teacher.state_dim or frozen_names or ActionMaskReader(env, CPU).has_masks):
        algorithm = RecurrentTRPO if teacher.state_dim else RolloutTRPO
    if issubclass(algorithm, RecurrentTRPO) != (teacher.state_dim > 0):
        raise ValueError(
            f"{algorithm.__name__} cannot start from a {'history' if teacher.state_dim else 'Markov'} explorer: "
            "pass the class sb3_contrib.TRPO or sb3_contrib.RecurrentPPO, which take any explorer."
        )
    is_sparse = constant_reward is not None and "target_kl" not in kwargs
    algorithm = SparseRewardTRPO if is_sparse and algorithm is TRPO else algorithm
    is_sparse &= issubclass(algorithm, SparseRewardTRPO)
    n_steps = kwargs.get("n_steps")
    defaults = get_sparse_trpo_settings(env, n_steps) if is_sparse else get_warm_start_settings(algorithm, env, n_steps)
    if not issubclass(algorithm, RolloutTRPO):
        is_dict = isinstance(teacher.observation_space, spaces.Dict)
        defaults["rollout_buffer_class"] = QuietDictRolloutBuffer if is_dict else QuietRolloutBuffer
    policy_kwargs = {**deepcopy(teacher.get_architecture()), **overrides}
    model = algorithm(type(teacher), env, **{**defaults, **kwargs, "policy_kwargs": policy_kwargs})
    if is_sparse:
        model.constant_reward = constant_reward
    if not _copy_actor(teacher, model.policy):
        raise ValueError(
            f"net_arch={model.policy.net_arch} changes the actor, which is copied from the explorer "
            f"(net_arch={teacher.net_arch}): only net_arch['vf'] can differ."
        )
    for name, parameter in model.policy.named_parameters():
        parameter.requires_grad_(name.replace("extractor.source.", "") not in frozen_names)
    return model


def _get_policy_overrides(policy: BasePolicy, policy_kwargs: dict[str, Any]) -> dict[str, Any]:
    """The entries of ``policy_kwargs`` that configure the critic or the optimizer. Others must be the explorer's."""
    arguments = policy._get_constructor_parameters()
    for name, value in policy_kwargs.items():
        if name not in _OVERRIDABLE_ARGUMENTS and (name not in arguments or value != arguments[name]):
            raise ValueError(
                f"policy_kwargs[{name!r}]={value!r} changes the actor, which is copied from the explorer "
                f"({name}={arguments.get(name)!r}): remove it. These can differ: {_OVERRIDABLE_ARGUMENTS}."
            )
    return {name: value for name, value in policy_kwargs.items() if name in _OVERRIDABLE_ARGUMENTS}


def _copy_actor(source: BasePolicy, target: BasePolicy) -> bool:
    """Return False, and copy nothing, if the two actors differ in structure."""

    def get_actor_shapes(policy: BasePolicy) -> dict[str, th.Size]:
        return {key: value.shape for key, value in policy.state_dict().items() if not key.startswith(_CRITIC_PREFIXES)}

    if type(source) is not type(target) or (shapes := get_actor_shapes(source)) != get_actor_shapes(target):
        return False
    target.load_state_dict({key: value for key, value in source.state_dict().items() if key in shapes}, strict=False)
    return True


def _build_student(
    algorithm: Any, source: Source, env: VecEnv, user_policy_kwargs: dict[str, Any], kwargs: dict[str, Any]
) -> BaseAlgorithm:
    """A model with the algorithm's own policy class, and as much of the teacher's architecture as that class takes."""
    teacher, policy_class = source.policy, algorithm.policy_aliases[get_policy_name(algorithm, env.observation_space)]
    if issubclass(policy_class, MlpPolicy):
        raise ValueError(f"{algorithm.__name__} cannot imitate a {type(teacher).__name__}: use TRPO or RecurrentPPO.")
    policy_kwargs = {}
    if type(teacher) in algorithm.policy_aliases.values():
        policy_class, policy_kwargs = type(teacher), deepcopy(source.policy_kwargs)
    elif isinstance(teacher, MlpPolicy) and policy_class.__module__.startswith(("stable_baselines3.", "sb3_contrib.")):
        widths = teacher.net_arch["pi"] if isinstance(teacher.net_arch, dict) else teacher.net_arch
        critic = {"qf": [256, 256]} if issubclass(algorithm, OffPolicyAlgorithm) else {"vf": [64, 64]}
        policy_kwargs = {"activation_fn": teacher.activation_fn, "normalize_images": teacher.normalize_images}
        policy_kwargs["net_arch"] = widths if issubclass(algorithm, DQN) else {"pi": widths, **critic}
        if not {"features_extractor_class", "features_extractor_kwargs"} & user_policy_kwargs.keys():
            policy_kwargs["features_extractor_class"] = ExplorerExtractor
            policy_kwargs["features_extractor_kwargs"] = deepcopy(get_extractor_kwargs(teacher))
    settings = get_warm_start_settings(algorithm, env, kwargs.get("n_steps")) | kwargs
    return algorithm(policy_class, env, **settings, policy_kwargs=policy_kwargs | user_policy_kwargs)


def _initialize_student(model: Any, teacher: BasePolicy, step_count: int) -> None:
    """:param step_count: of each environment, if the teacher must run"""
    is_explorer_policy, student = isinstance(teacher, MlpPolicy), model.policy
    is_exact = copy_layers(teacher, student) if isinstance(teacher, MlpPolicy) else _copy_actor(teacher, student)
    actor: Actor = PolicyActor(teacher) if is_explorer_policy else PredictActor(teacher, deterministic=False)  # type: ignore[arg-type]
    with limit_threads(student):
        if isinstance(model, OffPolicyAlgorithm):
            rollout = store_transitions(model, RecordingActor(actor), min(step_count, model.replay_buffer.buffer_size))  # type: ignore[union-attr]
        elif not is_exact:
            rollout = _collect_steps(model.env, RecordingActor(actor), step_count, int(np.random.randint(2**30)))
        if not is_exact:
            imitate_policy(teacher, student, rollout)
    for name, network in student.named_children():
        if name.endswith("_target"):
            network.load_state_dict(getattr(student, name.removesuffix("_target")).state_dict())


def _collect_steps(env: VecEnv, actor: Actor, step_count: int, seed: int) -> Rollout:
    # Preserve the pending seeds and options for the first reset of training.
    pending_reset_arguments = {k: list(v) for k, v in vars(env.unwrapped).items() if k in ("_seeds", "_options")}
    tensor_env = convert_to_tensor_env(env, CPU)
    rollout = collect_rollout(tensor_env, actor, RolloutState.from_reset(tensor_env), step_count, seed)
    vars(env.unwrapped).update(pending_reset_arguments)
    return rollout
