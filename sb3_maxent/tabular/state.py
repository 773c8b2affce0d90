"""The arrays on which the compiled update functions operate, and their compilation options."""

from typing import NamedTuple

import numpy as np

from sb3_maxent.compilation import compile_cached

CEQ, SARSA, WATKINS, SAA, PALO, CE = range(6)
# The kernels allocate nothing, and reference counting of their arrays would take most of a step's time.
compile_kernel = compile_cached(_nrt=False, error_model="numpy")


def make_record_dtype(floats: str, integers: str) -> np.dtype:
    return np.dtype([(name, "f8") for name in floats.split()] + [(name, "i8") for name in integers.split()])


# The hyperparameters, and the counters that all environments share.
SHARED_STATE = make_record_dtype(
    "learning_rate gamma trace_decay epsilon initial_epsilon final_epsilon exploration_steps "
    "learning_rate_decay threshold palo_epsilon palo_delta return_span",
    "method timesteps isolation max_target accumulating max_override_steps "
    "trial_length n_samples n_visited cursor n_switches converged",
)
# The override is the one entry in which an environment's policy differs from the table's.
ENV_STATE = make_record_dtype(
    "trial_return discount",
    "observation action n_traces override_observation override_action override_age override_visited n_switches",
)
TRACE = np.dtype([("weight", "f8"), ("observation", "i4"), ("action", "i4")])


class Learner(NamedTuple):
    """
    :param shared: one ``SHARED_STATE`` record
    :param env_states: an ``ENV_STATE`` record for each environment
    :param traces: ``TRACE`` records, shape (n_envs, values.size); the first ``n_traces`` of each row are active
    :param sample_counts: MCESP's number of samples of each entry since the policy last changed
    :param visited: MCESP's observations, in order of first visit
    :param rng_state: the state of the random number generator
    """

    values: np.ndarray
    choices: np.ndarray
    shared: np.ndarray
    env_states: np.ndarray
    traces: np.ndarray
    sample_counts: np.ndarray
    visited: np.ndarray
    rng_state: np.ndarray
