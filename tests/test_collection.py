import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_walk_envs import Walk, make_walk
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import EnvClass, make_env_batch
from sb3_maxent.rewards.group_entropy import GroupEstimate
from sb3_maxent.rewards.groups import Group, assign_members_round_robin, split_into_groups
from sb3_maxent.rollout.actors import RandomActor
from sb3_maxent.rollout.trajectories import TrajectoryCollector
from sb3_maxent.vec_env.conversion import CPU


def collect_random_trajectories(env, length, features=None, members=None):
    collector = TrajectoryCollector(env, features, length, CPU)
    return collector, collector.collect(members or [None] * env.num_envs, RandomActor(env.action_space), 0, 1)


class StepCounterEnv(Walk):
    """Observes its step count, terminates after 3 or 4 steps, and reports info["member"] only in reset()."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count, self.length = 0, int(self.np_random.integers(3, 5))
        return np.float32([0, self.length]), {"member": f"length {self.length}"}

    def step(self, action):
        self.count += 1
        return np.float32([self.count, self.length]), 0.0, self.count == self.length, False, {}


@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize])
def test_variable_length_episodes_record_final_states_and_members(wrap):
    env = wrap(make_env_batch(StepCounterEnv, 3))
    collector, trajectories = collect_random_trajectories(env, 15)
    counts, lengths = trajectories.features.numpy().transpose(2, 0, 1)
    np.testing.assert_array_equal(counts == 1, trajectories.episode_starts)
    np.testing.assert_array_equal(counts[1:], np.where(counts == lengths, 0, counts)[:-1] + 1)
    labels = np.array(collector.member_labels)[trajectories.member_ids]
    np.testing.assert_array_equal(labels, np.where(lengths == 3, "length 3", "length 4"))


def test_pinned_member_persists_across_resets():
    env = make_env_batch(lambda: EnvClass([lambda: make_walk(3), lambda: make_walk(4)]), 2)
    assert (collect_random_trajectories(env, 20, members=[1, 0])[1].member_ids.numpy() == [1, 0]).all()


@given(st.integers(0, 1000), st.integers(1, 9), st.integers(1, 12), st.integers(1, 4), st.booleans())
def test_groups_partition_the_steps_by_member(seed, length, n_trajectories, group_size, is_member_per_step):
    members = np.random.default_rng(seed).integers(3, size=(length if is_member_per_step else 1, n_trajectories))
    members = np.broadcast_to(members, (length, n_trajectories))
    groups = split_into_groups(members, group_size)
    assert sorted(np.concatenate([steps for _, steps in groups])) == list(range(members.size))
    for member, steps in groups:
        assert (members.ravel()[steps] == member).all()
        assert min(group_size * length, (members == member).sum()) <= len(steps) < 2 * group_size * length
        if not is_member_per_step:
            assert len(set(steps % n_trajectories)) * length == len(steps)


def test_member_assignment_is_round_robin():
    weights = np.array([0.9, 0, 0.05, 0.05])
    assert [assign_members_round_robin(weights, 4, 2, epoch) for epoch in range(3)] == [
        [0, 0, 2, 2],
        [3, 3, 0, 0],
        [2, 2, 3, 3],
    ]


def test_group_probabilities_match_member_weights():
    groups = [Group(member, np.arange(10), 0.0) for member in (0, 1, 1, 1)]
    np.testing.assert_allclose(
        GroupEstimate(None, groups, np.array([0.7, 0.3])).compute_probabilities(), [0.7, 0.1, 0.1, 0.1]
    )
    np.testing.assert_allclose(GroupEstimate(None, groups, None).compute_probabilities(), 0.25)


@pytest.mark.parametrize(
    "features", [[1], 1, slice(1, 2), np.array([-1]), lambda observations: observations[:, 1], {"info:position": 1}]
)
def test_feature_specs_select_same_feature(features):
    def collect_features(spec):
        return collect_random_trajectories(make_env_batch(make_walk, 2), 5, spec)[1].features

    np.testing.assert_allclose(collect_features(features), collect_features(None)[..., 1:], atol=1e-7)
