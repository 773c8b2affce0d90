"""The interface of an environment class: weighted members, one of which is sampled per episode."""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from sb3_maxent.wrappers.horizon import has_env_attribute

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv


def normalize_weights(weights: Sequence[float] | None, n_members: int) -> np.ndarray:
    """Probabilities of shape (n_members,); uniform if ``weights`` is None."""
    error_message = f"weights={weights!r}: pass {n_members} finite, non-negative member weights, not all zero."
    try:
        values = np.ones(n_members) if weights is None else np.asarray(weights, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(error_message) from error
    if values.shape != (n_members,) or not np.isfinite(values).all() or values.min() < 0 or values.sum() == 0:
        raise ValueError(error_message)
    return values / values.sum()


def check_member(member: int, names: Sequence[str]) -> int:
    if not isinstance(member, int | np.integer) or not 0 <= member < len(names):
        valid_members = ", ".join(f"{index} ({name})" for index, name in enumerate(names))
        raise ValueError(f"member={member!r} does not exist: choose from {valid_members}.")
    return int(member)


def find_member_weights(env: "VecEnv") -> np.ndarray | None:
    """The members' probabilities, if every copy has the same ones and can be pinned."""
    if not (has_env_attribute(env, "pin_member") and has_env_attribute(env, "member_weights")):
        return None
    try:
        env.env_method("has_wrapper_attr", "pin_member", indices=0)
    except NotImplementedError:  # The environments cannot be addressed individually.
        return None
    weights = env.get_attr("member_weights")
    # Different weights across copies are treated as intentional.
    is_shared = all(isinstance(row, np.ndarray) and np.array_equal(row, weights[0]) for row in weights or [None])
    return weights[0] if is_shared else None


class HasMembers:
    """Pre-training and evaluation use these attributes to collect equally many trajectories from each member."""

    member_names: Sequence[str]
    member_weights: np.ndarray
    _pinned_member: int | None = None

    def pin_member(self, member: int | None) -> None:
        """Use ``member`` from the next reset on; None restores sampling by ``member_weights``."""
        self._pinned_member = None if member is None else check_member(member, self.member_names)

    def _sample_member(self, generator: np.random.Generator) -> int:
        if self._pinned_member is not None:
            return self._pinned_member
        # Several times faster than generator.choice, which matters when episodes are short.
        cumulative_weights = list(accumulate(self.member_weights.tolist()))
        return bisect(cumulative_weights, generator.random() * cumulative_weights[-1])
