"""Evaluating exploration during training."""

from sb3_maxent.evaluation.exploration import ExplorationResult, evaluate_exploration
from sb3_maxent.evaluation.score_callback import ScoreCallback


class ExplorationEvalCallback(ScoreCallback):
    """
    SB3's ``EvalCallback`` with entropy in place of reward. It also evaluates the final model.

    :param eval_env: an id, a function, an environment or a VecEnv; not the one that is being trained on
    :param callback_on_new_best: called when the score is the best so far
    :param callback_after_eval: called after each evaluation
    :param eval_freq: calls between evaluations. As in SB3, each call is one step of every environment.
    :param log_path: directory for ``evaluations.npz``, which has every score by name, and ``score`` as ``results``
    :param best_model_save_path: directory for ``best_model.zip``
    :param score: "entropy" (the default), "worst", "cvar" or "coverage"
    :param verbose: 1 prints each result
    :param evaluation_kwargs: for ``evaluate_exploration``. Its seed is 0 by default, so that scores are comparable.
    """

    evaluate_model = staticmethod(evaluate_exploration)
    score_names = ("entropy", "worst", "cvar", "coverage")
    protocol_arguments = ("entropy_features", "trajectory_length", "group_size", "k")
    results: list[ExplorationResult]
