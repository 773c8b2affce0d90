"""The training loop that Mepol, AlphaMepol and HMepol share."""

import re
import warnings
from collections.abc import Hashable
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.random import Generator
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule
from stable_baselines3.common.utils import FloatSchedule, update_learning_rate

from sb3_maxent.common.heads import LogitGain
from sb3_maxent.common.policies import MlpPolicy
from sb3_maxent.entropy.risk import cvar
from sb3_maxent.mepol import defaults
from sb3_maxent.mepol.advantage_gradient import AdvantageGradient
from sb3_maxent.mepol.arguments import check_explorer_arguments
from sb3_maxent.mepol.baseline import Baseline
from sb3_maxent.mepol.batches import compute_causal_shape, compute_group_shape
from sb3_maxent.mepol.explorer import Explorer
from sb3_maxent.mepol.importance_gradient import ImportanceGradient
from sb3_maxent.optim.soap import Soap
from sb3_maxent.rewards.causal_entropy import HISTORY_LENGTHS, CausalEntropyReward, get_default_window_length
from sb3_maxent.rewards.estimate import EntropyEstimate, GroupWeighting
from sb3_maxent.rewards.group_entropy import GroupEntropyReward
from sb3_maxent.rewards.groups import DEFAULT_ALPHA, assign_members_round_robin, check_group_size
from sb3_maxent.rollout.actors import PolicyActor, prepare_for_update
from sb3_maxent.rollout.algorithm import limit_threads, report_step
from sb3_maxent.rollout.collection import Decision, RolloutState
from sb3_maxent.rollout.features import FeatureSpec
from sb3_maxent.rollout.normalization import read_statistics
from sb3_maxent.rollout.resumption import TrajectoryLog, replay_trajectories
from sb3_maxent.rollout.storage import Rollout
from sb3_maxent.rollout.trajectories import TrajectoryCollector
from sb3_maxent.serialization.manifest import describe_value
from sb3_maxent.spaces.actions import has_placeholder_bounds
from sb3_maxent.validation.arguments import check_choice, convert_numpy_scalars
from sb3_maxent.vec_env.batch import EnvIdOrFactory, is_id_or_factory, make_env_batch
from sb3_maxent.vec_env.conversion import AnyEnv
from sb3_maxent.vec_env.tensor_env import StepResult

_MAX_OVERRUN_FRACTION = 0.1
# After this many updates, an extension of training starts at half the default learning rate.
_HALF_RATE_UPDATE_COUNT = 15
_PUBLISHED_LEARNING_RATE = 1e-5
_DEFAULT_TARGET_KL = {"advantage": 0.1, "importance": 15.0}
_MAX_LOGGED_MEMBERS = 32
# SB3 writes keys to progress.csv unquoted, and its terminal output rejects keys that are equal once truncated.
_LOG_KEY_PATTERN = r"[\w .=+:()-]{1,24}"


def _clone_state(value: Any) -> Any:
    """Copy nested dicts of tensors, several times faster than ``deepcopy``. Other values are shared."""
    if isinstance(value, dict):
        return {key: _clone_state(item) for key, item in value.items()}
    return value.clone() if isinstance(value, th.Tensor) else value


class EntropyPretrainer(Explorer):
    """
    Learns, without rewards, a policy whose states have high entropy.

    :param policy: "MlpPolicy", "CnnPolicy", "MultiInputPolicy", the same with "History" before "Policy", or a class
    :param env: an id or a function, from which a batch of environments is built; one environment;
        a VecEnv; or a VectorEnv
    :param learning_rate: a number or a schedule. By default 0.01 decaying to 0, from 0.003 with four or more continuous
        actions; or 1e-5 for the importance gradient.
    :param n_trajectories: per update ("group"), rounded up to a multiple of the number of environments.
        By default about 20,000 steps in total, and at least one group per member.
    :param trajectory_length: steps per trajectory, across resets. By default the environment's episode limit.
    :param group_size: trajectories whose states are pooled for one entropy estimate ("group"); by default 5
    :param k: which nearest neighbor the estimate uses. By default 8 for "group", and 30 or 16 for "causal".
    :param entropy_features: the state features: indices into the observation, keys of a Dict observation,
        ``"info:<key>"``, or a function from a batch of observations to an (n, d) array. By default all entries.
    :param gradient: "advantage" (ours, low variance) or "importance" (the published one)
    :param target_kl: an update stops at this KL: between action distributions for "advantage" (default 0.1),
        between state distributions for "importance" (δ, default 15)
    :param gamma: discount of the intrinsic reward ("advantage"). By default 0.98 for "causal", and set by the features'
        rate of change for "group". With four or more continuous actions, 0.99 and 0.9.
    :param gae_lambda: of the advantage estimate ("advantage"). By default about 0.9 for "causal", and
        1 − 2.5 (1 − gamma) for "group".
    :param n_epochs: passes over each batch ("advantage"). By default 2 or 4 for "causal", and 1 for "group".
    :param batch_size: steps in a minibatch ("advantage"). By default a quarter of the batch, or a twelfth for "group".
    :param chunk_length: steps of truncated backpropagation through the history encoder ("advantage")
    :param clip_range: of the probability ratio ("advantage"). By default 0.2; for "group" it narrows as gamma nears 1.
    :param action_penalty: L2 penalty on the head's outputs, which are zero for the random policy ("advantage").
        It prevents saturation, where the gradient vanishes.
    :param balance_fraction: training starts on the mean over equally weighted members, and anneals to the objective
        over this fraction of its steps. It prevents early convergence that neglects a rare member.
    :param max_grad_norm: gradient clipping threshold ("advantage")
    :param max_gradient_steps: on each batch ("importance")
    :param max_backtracks: maximum number of halvings of a step that exceeds the KL limit ("importance")
    :param stats_window_size: episodes that the logged reward and length are averaged over
    :param tensorboard_log: directory for TensorBoard, or None
    :param policy_kwargs: for the policy, such as ``net_arch``, ``encoder`` and ``history_size``
    :param verbose: 0 is silent, 1 logs to the terminal
    :param seed: for the weights, the environments and the actions
    :param device: "cpu", "cuda" or "auto", which selects a GPU only for image observations
    :param intrinsic_reward: "causal" compares each state with a sliding window of earlier ones, in short rollouts.
        "group" compares it with whole trajectories. "auto" follows the arguments that apply to only one of them, and
        otherwise the environment's spaces, episode limit and members.
    :param n_steps: of each environment per update ("causal"). By default at least 32, and 1,024 over all environments,
        or 4,096 with four or more continuous actions.
    :param window_length: states in each window ("causal"). By default ``trajectory_length``, within 100 to 2,000.
    :param ent_coef: weight of the action entropy ("advantage"). By default 0.02 for "causal" with discrete actions.
    """

    # None only until the constructor has selected the defaults.
    k: Any
    n_epochs: Any
    action_penalty: Any
    ent_coef: Any

    @convert_numpy_scalars
    def __init__(
        self,
        policy: str | type[MlpPolicy],
        env: AnyEnv | EnvIdOrFactory | None,
        learning_rate: float | Schedule | None = None,
        n_trajectories: int | None = None,
        trajectory_length: int | None = None,
        group_size: int | None = None,
        k: int | None = None,
        entropy_features: FeatureSpec = None,
        gradient: str = "advantage",
        target_kl: float | None = None,
        gamma: float | None = None,
        gae_lambda: float | None = None,
        n_epochs: int | None = None,
        batch_size: int | None = None,
        chunk_length: int = 5,
        clip_range: float | Schedule | None = None,
        action_penalty: float | None = None,
        balance_fraction: float = 0.0,
        max_grad_norm: float = 0.5,
        max_gradient_steps: int = 30,
        max_backtracks: int = 10,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        intrinsic_reward: str = "auto",
        n_steps: int | None = None,
        window_length: int | None = None,
        ent_coef: float | None = None,
    ):
        intrinsic_reward = defaults.infer_intrinsic_reward(locals())
        group_size = defaults.DEFAULT_GROUP_SIZE if group_size is None else group_size
        self.intrinsic_reward, self.n_steps, self.window_length = intrinsic_reward, n_steps, window_length
        self.ent_coef = ent_coef
        check_choice("gradient", gradient, tuple(_DEFAULT_TARGET_KL))
        self.n_trajectories, self.trajectory_length = n_trajectories, trajectory_length
        self.group_size, self.k, self.entropy_features = group_size, k, entropy_features
        self.gradient, self.target_kl = gradient, target_kl
        self.gamma, self.gae_lambda = gamma, gae_lambda
        self.n_epochs, self.batch_size, self.chunk_length = n_epochs, batch_size, chunk_length
        self.clip_range, self.action_penalty, self.max_grad_norm = clip_range, action_penalty, max_grad_norm
        self.balance_fraction = balance_fraction
        self.max_gradient_steps, self.max_backtracks = max_gradient_steps, max_backtracks
        self.learning_rate = learning_rate  # type: ignore[assignment]
        self._check_arguments()
        if is_id_or_factory(env):
            n_envs = defaults.get_default_env_count(
                env, intrinsic_reward, n_trajectories, trajectory_length, group_size
            )
            env = make_env_batch(env, n_envs)
        log_kwargs = {"stats_window_size": stats_window_size, "tensorboard_log": tensorboard_log, "verbose": verbose}
        model_kwargs = {"policy_kwargs": policy_kwargs, "seed": seed, "device": device}
        super().__init__(policy, env, self.learning_rate, _init_setup_model, **log_kwargs, **model_kwargs)
        # A loaded model keeps "auto" only if its file predates the causal reward, and then uses groups.
        if self.env is not None and _init_setup_model:
            if intrinsic_reward == "auto":
                self.intrinsic_reward = defaults.select_intrinsic_reward(self.env, trajectory_length)
            for name in ("gamma", "gae_lambda", "k", "n_epochs", "clip_range", "action_penalty", "ent_coef"):
                if getattr(self, name) is None:
                    setattr(self, name, getattr(self._defaults, name))
            if self._defaults.net_arch and self.policy_class in self.policy_aliases.values():
                self.policy_kwargs = {"net_arch": list(self._defaults.net_arch), **self.policy_kwargs}
        self._member_labels: list[Hashable] = []
        self._trained_timesteps = self._schedule_start_timesteps = self._schedule_start_updates = 0
        self._unfinished_state: RolloutState | None = None
        self._trajectory_log: TrajectoryLog | None = None
        self._reward_state: dict[str, Any] | None = None
        self._resume_signature = ""
        self._actor: PolicyActor | None = None
        if _init_setup_model:
            if isinstance(self.action_space, spaces.Box) and has_placeholder_bounds(self.action_space).any():
                warnings.warn(
                    f"The bounds of {self.action_space} are taken as placeholders, so actions have a scale of 1. "
                    "To use the full range, wrap the environment in gymnasium.wrappers.RescaleAction.",
                    stacklevel=3,
                )
            self._setup_model()

    @property
    def _is_causal(self) -> bool:
        return self.intrinsic_reward == "causal"

    @property
    def _defaults(self) -> defaults.DefaultHyperparameters:
        return defaults.get_default_hyperparameters(self.action_space, self._is_causal)

    def _check_arguments(self) -> None:
        check_explorer_arguments(vars(self))

    def _weight_groups(self, entropies: np.ndarray, probabilities: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Each group's weight in the objective."""
        return probabilities

    def _setup_model(self) -> None:
        self._check_arguments()
        if self.learning_rate is None:
            schedule = defaults.DefaultSchedule(self._defaults.learning_rate, 0.0, 1.0)
            self.learning_rate = schedule if self.gradient == "advantage" else _PUBLISHED_LEARNING_RATE
        if self.env is not None:
            self._make_collector()
        self._setup_policy(Soap if self.gradient == "advantage" else th.optim.Adam)
        self.baseline = Baseline(self.policy, len(HISTORY_LENGTHS) if self._is_causal else 0)
        if self._is_causal and isinstance(self.policy.squash, LogitGain):
            self.policy.squash.gain.fill_(defaults.CAUSAL_LOGIT_GAIN)

    def _make_collector(self) -> TrajectoryCollector:
        if self.env is None:
            raise ValueError("This model has no environment: pass env to load(), or call set_env().")
        features, length = self.entropy_features, self.trajectory_length
        collector = TrajectoryCollector(
            self.env, features, length, self.device, self._member_labels, not self._is_causal
        )
        if not self._is_causal:
            check_group_size(self.k, self.group_size, collector.length)
        return collector

    def _make_reward(self, collector: TrajectoryCollector) -> GroupEntropyReward | CausalEntropyReward:
        features, weights = collector.features, collector.member_weights
        if not self._is_causal:
            return GroupEntropyReward(features, self.group_size, self.k, weights)
        length = self.window_length or get_default_window_length(collector.length)
        return CausalEntropyReward(features, self.action_space, length, self.k, weights, self._reward_state)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """
        As in SB3. Unless ``n_trajectories`` is given, training ends within about 2,048 steps or a tenth of
        ``total_timesteps``. The next call continues the unfinished trajectories.

        :param log_interval: updates between dumps of the log
        :param reset_num_timesteps: False resumes. An interrupted batch is collected again from its start.
        """
        if self._actor is None or self._actor.policy is not self.policy:
            self._actor = PolicyActor(self.policy)  # Later calls reuse its captured graph.
        collector, actor = self._make_collector(), self._actor
        self.match_normalization()
        settings = self.entropy_features, self.intrinsic_reward, self.n_steps, self.n_envs, collector.length
        signature = " ".join(map(describe_value, settings))
        if reset_num_timesteps or signature != self._resume_signature:
            self._trajectory_log = self._reward_state = None
        if self._last_obs is None:
            self._unfinished_state = None
        self._resume_signature, reward = signature, self._make_reward(collector)
        previous_total, max_overrun = self._total_timesteps, _MAX_OVERRUN_FRACTION * total_timesteps
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name or type(self).__name__, progress_bar
        )
        self._trained_timesteps = min(self._trained_timesteps, self.num_timesteps)
        self.num_timesteps = self._num_timesteps_at_start = self._trained_timesteps
        if reset_num_timesteps or self.num_timesteps >= previous_total:
            self._schedule_start_timesteps = self.num_timesteps
            self._schedule_start_updates = 0 if reset_num_timesteps else self._n_updates
        callback.on_training_start(locals(), globals())

        iteration, self._stop_requested = 0, False
        with limit_threads(self.policy), ExitStack() as cleanup:
            cleanup.callback(collector.unpin_members)
            while self.num_timesteps < total_timesteps and not self._stop_requested:
                # Computed before collection, so that the last batch has a learning rate above zero.
                self._update_current_progress_remaining(self.num_timesteps, total_timesteps)
                # Each update's randomness follows from its index, which makes resuming exact.
                rng = np.random.default_rng([self._stream_seed, self._n_updates])
                callback.on_rollout_start()
                if (batch := self._collect_batch(collector, actor, callback, rng, max_overrun)) is None:
                    break
                estimate = reward.estimate_rollout(batch[0], rng)
                self._log_entropies(estimate, collector)
                callback.on_rollout_end()
                self._train(*batch, estimate, reward.get_state(), collector, rng)
                del batch, estimate  # Otherwise two batches would be in memory during the next collection.
                iteration += 1
                if log_interval is not None and iteration % log_interval == 0:
                    self.dump_logs(iteration)
        callback.on_training_end()
        return self

    def _collect_batch(
        self, collector: TrajectoryCollector, actor: PolicyActor, callback: BaseCallback, rng: Generator, overrun: float
    ) -> tuple[Rollout, TrajectoryLog] | None:
        """None if a callback stopped training before the batch was complete."""
        log, state, self._unfinished_state = self._trajectory_log, self._unfinished_state, None
        completed_steps, group_size = len(log["actions"]) if log else 0, 1 if self._is_causal else self.group_size
        if self._is_causal:
            count, n_steps = compute_causal_shape(collector, self.n_steps, completed_steps)
        else:
            remaining_timesteps = self._total_timesteps - self.num_timesteps
            count, n_steps = compute_group_shape(
                collector, self.n_trajectories, group_size, self.k, completed_steps, remaining_timesteps, overrun
            )
        seed, weights = int(rng.integers(2**31 - count)), collector.member_weights
        if log and n_steps:
            state, log = state or replay_trajectories(collector, log), {**log, "actions": list(log["actions"])}
        else:
            state, log = None, {"seed": seed, "members": [None] * count, "actions": [], "policy_states": None}
            if weights is not None:
                log["members"] = [*assign_members_round_robin(weights, count, group_size, self._n_updates)]

        def on_step(decision: Decision, step: StepResult) -> bool:
            if n_steps:
                log["actions"].append(decision.clipped_actions.numpy(force=True).copy())
            self._stop_requested = not report_step(self, callback, decision, step)
            return not self._stop_requested

        rollout = collector.collect(log["members"], actor, seed, group_size, on_step, n_steps, state)
        return None if rollout is None else (rollout, log)

    def _train(
        self,
        rollout: Rollout,
        log: TrajectoryLog,
        estimate: EntropyEstimate,
        reward_state: dict[str, Any] | None,
        collector: TrajectoryCollector,
        rng: Generator,
    ) -> None:
        """One update. If it is interrupted, the networks, optimizers and progress return to their state before it."""
        checkpoint = _clone_state(self.get_parameters())
        progress = self._n_updates, self._trained_timesteps, self._trajectory_log, self._reward_state
        try:
            # The published KL limit must cover every change of the policy, so there the first batch fixes the scaling.
            if self.gradient == "advantage" and not self.policy.is_untrained:
                self.policy.update_scaling(rollout.get_sequences())
            prepare_for_update(self.policy, rollout, collector.state)
            self.policy.set_training_mode(True)
            self._update_learning_rate([self.policy.optimizer, self.baseline.optimizer])
            gradient = self._make_gradient(collector, rng)
            weighting = self._make_group_weighting(estimate)
            training_metrics = gradient.update(self.policy, rollout, estimate, weighting)  # type: ignore[arg-type]
            assert collector.state.policy_states is not None
            log["policy_states"] = collector.state.policy_states.numpy(force=True).copy()
            self._trajectory_log = log if collector.state.step_count < collector.length else None
            self._reward_state = reward_state
            self._n_updates, self._trained_timesteps = self._n_updates + 1, self.num_timesteps
        except BaseException:
            self.set_parameters(checkpoint)  # type: ignore[arg-type]
            self._n_updates, self._trained_timesteps, self._trajectory_log, self._reward_state = progress
            raise
        self._unfinished_state = collector.state
        self.vec_normalize_statistics = read_statistics(self._vec_normalize_env)
        for name, value in training_metrics.items():
            self.logger.record(f"train/{name}", value)
        if hasattr(self.policy, "log_std"):
            self.logger.record("train/std", self.policy.log_std.exp().mean().item())
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _update_learning_rate(self, optimizers: Any) -> None:
        """The default schedule decays to zero in each extension of training, from a lower initial value each time."""
        progress_remaining = self._current_progress_remaining
        if isinstance(self.learning_rate, defaults.DefaultSchedule):
            restart_factor = 1 / (1 + self._schedule_start_updates / _HALF_RATE_UPDATE_COUNT)
            progress_remaining *= restart_factor / (1 - self._schedule_start_timesteps / self._total_timesteps)
        self.logger.record("train/learning_rate", learning_rate := self.lr_schedule(progress_remaining))
        for optimizer in optimizers:
            update_learning_rate(optimizer, learning_rate)

    def _make_group_weighting(self, estimate: EntropyEstimate) -> GroupWeighting:
        """The function from the groups' entropies to their weights, blended as ``balance_fraction`` prescribes."""
        progress, members = 1 - self._current_progress_remaining, estimate.members
        blend = 1.0 if progress >= self.balance_fraction else progress / self.balance_fraction
        balanced = estimate.compute_probabilities(np.ones(members.max() + 1))
        probabilities = estimate.compute_probabilities()
        return lambda entropies: (1 - blend) * balanced + blend * self._weight_groups(entropies, probabilities, members)

    def _make_gradient(self, collector: TrajectoryCollector, rng: Generator) -> AdvantageGradient | ImportanceGradient:
        kl_limit = self.target_kl or _DEFAULT_TARGET_KL[self.gradient]
        if self.gradient == "importance":
            return ImportanceGradient(kl_limit, self.max_gradient_steps, self.max_backtracks)
        progress = self._current_progress_remaining
        clip_range = None if self.clip_range is None else FloatSchedule(self.clip_range)(progress)
        return AdvantageGradient(
            self.baseline, collector.state, collector.length, rng, kl_limit, self.gamma, self.gae_lambda,
            self.n_epochs, self.batch_size, self.chunk_length, clip_range, self.action_penalty, self.max_grad_norm,
            self.ent_coef, self._defaults.minibatch_count, shares_features=self._is_causal,
        )  # fmt: skip

    def _log_entropies(self, estimate: EntropyEstimate, collector: TrajectoryCollector) -> None:
        by_member, probabilities = estimate.compute_member_entropies(), estimate.compute_probabilities()
        self.logger.record("entropy/mean", float(estimate.entropies @ probabilities))
        self.logger.record("entropy/worst", min(by_member.values()))
        alpha = getattr(self, "alpha", DEFAULT_ALPHA)
        self.logger.record("entropy/cvar", cvar(estimate.entropies, probabilities, alpha))
        keys = {member: collector.get_member_name(member) for member in by_member if member < _MAX_LOGGED_MEMBERS}
        keys = {member: name if re.fullmatch(_LOG_KEY_PATTERN, name) else str(member) for member, name in keys.items()}
        # A bin's range changes with each batch, so its key holds its index.
        use_indices = collector.has_binned_members or len(set(keys.values())) < len(keys)
        for member, key in keys.items():
            self.logger.record(f"entropy/member_{member if use_indices else key}", by_member[member])

    def dump_logs(self, iteration: int = 0) -> None:
        OnPolicyAlgorithm.dump_logs(self, iteration)  # type: ignore[arg-type]

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_unfinished_state", "_actor"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer", "baseline", "baseline.optimizer"], []
