"""Search spaces for ``--optimize``. Each function samples a trial's parameters, given the configured ones."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optuna import Trial


def suggest_mepol(trial: "Trial", configured: dict[str, Any]) -> None:
    trial.suggest_categorical("k", [4, 8, 16, 30])
    max_group_size = configured.get("n_trajectories") or 10
    if configured.get("intrinsic_reward") == "causal":
        trial.suggest_categorical("n_steps", [16, 32, 64, 128])
    else:
        trial.suggest_categorical("group_size", [size for size in (1, 2, 5, 10) if size <= max_group_size])
    if configured.get("gradient") == "importance":
        trial.suggest_float("learning_rate", 1e-6, 1e-3, log=True)
        trial.suggest_float("target_kl", 0.5, 30, log=True)
        return
    trial.suggest_float("initial_learning_rate", 1e-3, 2e-2, log=True)
    trial.suggest_float("one_minus_gamma", 0.005, 0.2, log=True)
    trial.suggest_float("clip_range", 0.02, 0.4, log=True)
    trial.suggest_float("action_penalty", 1e-5, 3e-2, log=True)
    trial.suggest_float("balance_fraction", 0, 1)
    trial.suggest_int("n_epochs", 1, 3)


def suggest_alpha_mepol(trial: "Trial", configured: dict[str, Any]) -> None:
    """``alpha`` is not tuned, since it defines the score."""
    suggest_mepol(trial, configured)
    trial.suggest_categorical("tail", ["groups", "members"])


def suggest_hmepol(trial: "Trial", configured: dict[str, Any]) -> None:
    suggest_mepol(trial, configured)
    _suggest_encoder(trial)


def suggest_off_policy_mepol(trial: "Trial", configured: dict[str, Any]) -> None:
    trial.suggest_categorical("k", [4, 8, 16, 30])
    trial.suggest_float("learning_rate", 2e-4, 5e-3, log=True)
    trial.suggest_float("one_minus_gamma", 0.005, 0.2, log=True)
    trial.suggest_float("tau", 0.005, 0.1, log=True)
    trial.suggest_float("ent_coef", 0.02, 1, log=True)


def suggest_recurrent_trpo(trial: "Trial", configured: dict[str, Any]) -> None:
    trial.suggest_categorical("n_steps", [32, 64, 128, 256, 512])
    suggest_trpo(trial, configured)
    _suggest_encoder(trial)


def suggest_dual_head(trial: "Trial", configured: dict[str, Any]) -> None:
    """``schedule`` is not tuned, since experiments compare its values."""
    trial.suggest_float("learning_rate", 2e-4, 5e-3, log=True)
    trial.suggest_float("one_minus_gamma", 0.002, 0.1, log=True)
    trial.suggest_float("tau", 0.002, 0.1, log=True)
    trial.suggest_categorical("batch_size", [64, 128, 256])
    trial.suggest_float("prediction_weight", 0.03, 10, log=True)


def suggest_dual_head_dqn(trial: "Trial", configured: dict[str, Any]) -> None:
    suggest_dual_head(trial, configured)
    trial.suggest_categorical("train_freq", [1, 2, 4, 8])
    trial.suggest_float("exploration_fraction", 0.05, 0.5)


def suggest_traces(trial: "Trial", configured: dict[str, Any]) -> None:
    trial.suggest_float("learning_rate", 0.003, 0.5, log=True)
    trial.suggest_float("one_minus_gamma", 0.002, 0.3, log=True)
    trial.suggest_float("trace_decay", 0.5, 1)
    trial.suggest_float("exploration_initial_eps", 0.02, 1, log=True)


def suggest_mcesp(trial: "Trial", configured: dict[str, Any]) -> None:
    trial.suggest_float("one_minus_gamma", 0.002, 0.3, log=True)
    if configured.get("variant", "saa") == "saa":
        trial.suggest_int("n_samples", 5, 500, log=True)
    elif configured["variant"] == "ce":
        trial.suggest_float("learning_rate", 0.003, 0.5, log=True)


def suggest_trpo(trial: "Trial", configured: dict[str, Any]) -> None:
    """Also for skills. ``mi_weight`` is not tuned: their score, mutual information, always favors a larger value."""
    trial.suggest_float("learning_rate", 3e-4, 1e-2, log=True)
    trial.suggest_float("target_kl", 0.003, 0.1, log=True)
    trial.suggest_float("one_minus_gamma", 0.001, 0.1, log=True)
    trial.suggest_float("gae_lambda", 0.8, 1)


def _suggest_encoder(trial: "Trial") -> None:
    trial.suggest_categorical("chunk_length", [5, 10, 20])
    trial.suggest_categorical("encoder", ["gru", "lstm"])
    trial.suggest_categorical("history_size", [16, 32, 64])


def convert_trial_params(params: dict[str, Any]) -> dict[str, Any]:
    """Convert a trial's ``params`` to the keys and values of a YAML entry."""
    entry = dict(params)
    if "initial_learning_rate" in entry:
        entry["learning_rate"] = f"lin_{entry.pop('initial_learning_rate')}"
    if "one_minus_gamma" in entry:
        entry["gamma"] = 1 - entry.pop("one_minus_gamma")
    if "encoder" in entry:
        entry["policy_kwargs"] = {name: entry.pop(name) for name in ("encoder", "history_size")}
    return entry
