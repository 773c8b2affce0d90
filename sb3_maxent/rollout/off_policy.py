"""What our off-policy algorithms add to SB3's collection and replay buffer files."""

from operator import itemgetter
from typing import Any

from stable_baselines3.common.type_aliases import RolloutReturn

from sb3_maxent.atomic_files import PathOrFile, open_atomically
from sb3_maxent.spaces.observations import map_observations


class OffPolicyMixin:
    """List it before the SB3 class."""

    _last_obs: Any

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        rollout = super().collect_rollouts(*args, **kwargs)  # type: ignore[misc]
        if not rollout.continue_training:
            # SB3 does not store the step at which a callback returns False, so `_last_obs` is stale. Force a reset.
            self._last_obs = None
        return rollout

    def _store_transition(
        self, replay_buffer: Any, action: Any, new_obs: Any, reward: Any, dones: Any, infos: Any
    ) -> None:
        # Without a terminal observation, SB3 would store the reset observation as the state that the action reached.
        for row in dones.nonzero()[0]:
            infos[row].setdefault("terminal_observation", map_observations(itemgetter(row), self._last_obs))
        super()._store_transition(replay_buffer, action, new_obs, reward, dones, infos)  # type: ignore[misc]

    def save_replay_buffer(self, path: PathOrFile) -> None:
        """As in SB3. If saving fails, ``path`` is unchanged."""
        with open_atomically(path, ".pkl") as file:
            super().save_replay_buffer(file)  # type: ignore[misc]
