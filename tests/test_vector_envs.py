"""One contract for every kind of vector environment, and every function that takes one."""

import warnings
from functools import partial
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from sb3_contrib import TRPO
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_maxent import (
    DualHeadDQN,
    DualHeadTD3,
    ExplorationEvalCallback,
    HMepol,
    Mepol,
    QLambda,
    RecurrentTRPO,
    SkillWrapper,
    SnnSkills,
    evaluate_exploration,
    evaluate_skills,
    fill_replay_buffer,
    make_env_batch,
    warm_start,
)
from sb3_maxent.rollout.actors import RandomActor
from sb3_maxent.rollout.collection import RolloutState, collect_rollout
from sb3_maxent.rollout.features import EntropyFeatures
from sb3_maxent.vec_env.conversion import CPU, convert_to_tensor_env, convert_to_vec_env

EPISODE_LENGTHS = np.array([3, 4, 6])
OBSERVATION_SPACE, ACTION_SPACE = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Box(-1, 1, (1,))


class CounterEnv(gym.Env):
    """Observes (steps since the reset, last action). Episodes of even length are truncated, and others terminate."""

    observation_space, action_space = OBSERVATION_SPACE, ACTION_SPACE

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.count += 1
        is_done, is_even = self.count == self.length, self.length % 2 == 0
        observation = np.float32([self.count, action[0]])
        return observation, 1.0, is_done and not is_even, is_done and is_even, {"count": self.count}


FACTORIES = [partial(CounterEnv, int(length)) for length in EPISODE_LENGTHS]


class TensorCounterEnv(VectorEnv):
    """The same task on tensors. It reports final observations as ManiSkill does, or like Isaac Lab not at all."""

    metadata: ClassVar = {"autoreset_mode": AutoresetMode.SAME_STEP}
    num_envs, single_observation_space, single_action_space = 3, OBSERVATION_SPACE, ACTION_SPACE
    observation_space, action_space = batch_space(OBSERVATION_SPACE, 3), batch_space(ACTION_SPACE, 3)

    def __init__(self, reports_final=True, device="cpu"):
        self.reports_final, self.lengths = reports_final, th.tensor(EPISODE_LENGTHS, device=device)
        self.buffer = th.zeros(3, 2, device=device)

    def reset(self, *, seed=None, options=None):
        return self.buffer.zero_(), {}

    def step(self, actions):
        assert actions.device == self.buffer.device
        self.buffer[:, 0] += 1
        self.buffer[:, 1] = actions[:, 0]
        is_done, is_even = self.buffer[:, 0] == self.lengths, self.lengths % 2 == 0
        infos = {"count": self.buffer[:, 0].clone()}
        infos |= {"final_observation": self.buffer.clone()} if self.reports_final else {}
        self.buffer[is_done] = 0
        return self.buffer, th.ones_like(self.buffer[:, 0]), is_done & ~is_even, is_done & is_even, infos


class MinimalVecEnv(VecEnv):
    """Implements only reset and step, does not call VecEnv.__init__, and reports no terminal observations."""

    def __init__(self):
        self.num_envs, self.observation_space, self.action_space = 3, OBSERVATION_SPACE, ACTION_SPACE
        self.inner_env, self.render_mode = make_vec_env(partial(next, (make() for make in FACTORIES)), 3), None

    def reset(self):
        return self.inner_env.reset()

    def step_async(self, actions):
        self.inner_env.step_async(actions)

    def step_wait(self):
        *outputs, infos = self.inner_env.step_wait()
        return *outputs, [{k: v for k, v in info.items() if k != "terminal_observation"} for info in infos]

    def raise_unsupported(self, *args, **kwargs):
        raise NotImplementedError

    seed = get_attr = set_attr = env_method = raise_unsupported

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [True] * 3

    def close(self):
        pass


def make_batch():
    return make_env_batch(partial(next, (make() for make in FACTORIES)), 3)


# Each factory, and which of its steps are invalid.
ENVS = {
    "batch": (make_batch, None),
    "VecNormalize": (lambda: VecNormalize(make_batch(), clip_obs=0.5, norm_reward=False), None),
    "minimal VecEnv": (MinimalVecEnv, "final"),
    **{mode.name: (partial(SyncVectorEnv, FACTORIES, autoreset_mode=mode), None) for mode in AutoresetMode},
    "async": (partial(AsyncVectorEnv, FACTORIES, context="fork"), None),
    "NEXT_STEP without reset_mask": (lambda: VectorWrapper(SyncVectorEnv(FACTORIES)), "reset"),
    "tensors": (TensorCounterEnv, None),
    "tensors without final observations": (partial(TensorCounterEnv, reports_final=False), "final"),
}


@pytest.fixture(params=ENVS)
def env_and_invalid_steps(request):
    make_env, invalid_steps = ENVS[request.param]
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # From fork().
        env = make_env()
    yield env, invalid_steps
    env.close()


def collect_steps(env, step_count, rollout_count=1):
    vec_env = convert_to_vec_env(env)
    tensor_env, steps = convert_to_tensor_env(vec_env, CPU), []
    state, features = RolloutState.from_reset(tensor_env, 0), EntropyFeatures(vec_env.observation_space, None)

    def record_step(decision, step):
        steps.append((decision.clipped_actions, step, list(step.infos)))
        return True

    actor = RandomActor(vec_env.action_space)
    rollouts = [
        collect_rollout(tensor_env, actor, state, step_count, i, record_step, features) for i in range(rollout_count)
    ]
    return *(
        th.cat([getattr(r, name) for r in rollouts]).numpy() for name in ("features", "valid", "episode_starts")
    ), steps


@pytest.mark.parametrize("through_vec_env", [False, True])
def test_adapter_contract(env_and_invalid_steps, through_vec_env):
    env, invalid_steps = env_and_invalid_steps
    if through_vec_env and isinstance(env, VectorEnv):
        env = VecNormalize(convert_to_vec_env(env), norm_reward=False)
    features, valid, episode_starts, steps = collect_steps(env, 7, rollout_count=2)
    counts = np.arange(14)[:, None] % (EPISODE_LENGTHS + (invalid_steps == "reset")) + 1
    is_last, is_reset = counts == EPISODE_LENGTHS, counts > EPISODE_LENGTHS
    np.testing.assert_array_equal(valid, ~is_last if invalid_steps == "final" else ~is_reset)
    np.testing.assert_array_equal(episode_starts, (counts == 1) | is_reset)
    np.testing.assert_array_equal(features[..., 0], np.where(valid, counts, counts - 1))
    for index, (actions, step, infos) in enumerate(steps):
        np.testing.assert_array_equal(features[index, valid[index], 1], actions[valid[index], 0])
        np.testing.assert_array_equal(step.rewards, ~is_reset[index])
        np.testing.assert_array_equal(step.terminated, is_last[index] & (EPISODE_LENGTHS % 2 == 1))
        assert [info["count"] for info in infos] == np.minimum(counts[index], EPISODE_LENGTHS).tolist()
        episodes = [(info["episode"]["r"], info["episode"]["l"]) for info in infos if "episode" in info]
        assert episodes == [(length, length) for length in EPISODE_LENGTHS[is_last[index]]]


def test_every_function_accepts_the_env(env_and_invalid_steps):
    env, _ = env_and_invalid_steps
    explorer = HMepol("MlpPolicy", env, n_trajectories=6, trajectory_length=12, group_size=3, k=3, seed=0).learn(144)
    assert explorer.num_timesteps == 144 and not explorer.policy.is_untrained
    assert {episode["l"] for episode in explorer.ep_info_buffer} == set(EPISODE_LENGTHS)
    assert np.isfinite(evaluate_exploration(explorer, env, 1, k=3).entropy)
    agent = warm_start(TRPO, explorer, env, n_steps=12, cg_max_steps=2).learn(36)
    assert 3 <= evaluate_policy(agent, agent.get_env(), 3)[0] <= 6

    model = fill_replay_buffer(SAC("MlpPolicy", agent.get_env(), buffer_size=90), explorer, 60)
    dual_head = DualHeadTD3("MlpPolicy", env, learning_starts=57, buffer_size=90, seed=0).learn(60)
    for buffer in (model.replay_buffer, dual_head.replay_buffer):
        assert buffer.next_observations[:20, :, 0].min() > 0.5 or isinstance(env, VecNormalize)

    skills = SnnSkills("MlpPolicy", env, n_skills=2, n_steps=12, cg_max_steps=2, seed=0).learn(36)
    assert np.nanmin(evaluate_skills(skills, env, 2, episode_length=6).tracks[..., 0]) == 1
    if not isinstance(env, VecNormalize):
        task = SkillWrapper(env, skills, switch_time=5)
        task.reset()
        assert task.step(np.zeros(3, int))[1].tolist() == [3, 4, 5]


@pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")
def test_env_with_gpu_tensors():
    env = TensorCounterEnv(device="cuda")
    kwargs = {"n_trajectories": 6, "trajectory_length": 12, "group_size": 3, "k": 3, "device": "cuda"}
    explorer = HMepol("MlpPolicy", env, **kwargs).learn(144)
    assert {episode["l"] for episode in explorer.ep_info_buffer} == set(EPISODE_LENGTHS)
    assert np.isfinite(evaluate_exploration(explorer, env, 1, k=3).entropy)


def test_training_vector_env_is_rejected_for_evaluation():
    env = SyncVectorEnv(FACTORIES)
    with pytest.raises(ValueError, match="training environment"):
        Mepol("MlpPolicy", env, trajectory_length=12).learn(1, ExplorationEvalCallback(env))


def test_invalid_steps_are_in_no_group():
    # The environments complete 28, 21 and 14 episodes. A reset observation would add the value 0.
    for name, counts in {
        "SAME_STEP": [63, 63, 63, 35, 14, 14],
        "tensors without final observations": [63, 63, 35, 14, 14],
    }.items():
        probabilities = np.divide(counts, sum(counts))
        entropy = evaluate_exploration(None, ENVS[name][0](), 1, 3, trajectory_length=84, entropy_features=[0]).entropy
        assert entropy == pytest.approx(-probabilities @ np.log(probabilities))


def test_envpool_reports_true_final_states_and_trains(training_seed):
    envpool = pytest.importorskip("envpool")
    make_pool = partial(envpool.make_gymnasium, "CartPole-v1", num_envs=10, seed=training_seed, max_episode_steps=30)
    features, valid, episode_starts, steps = collect_steps(make_pool(), 60)
    assert valid.all() and episode_starts[1:].sum() >= 10
    # A push changes the cart's speed by about 0.2, and a reset draws it from ±0.05.
    assert abs(features[episode_starts][:, 1]).min() > 0.1
    is_out_of_bounds = (abs(features[..., 0]) > 2.4) | (abs(features[..., 2]) > np.radians(12))
    np.testing.assert_array_equal(is_out_of_bounds, np.array([step.terminated for _, step, _ in steps]))

    explorer = Mepol("MlpPolicy", make_pool(), seed=training_seed).learn(15_000)
    trained, random = (evaluate_exploration(m, make_pool(), 10, k=8).entropy for m in (explorer, None))
    assert trained > random + 0.5
    assert DualHeadDQN("MlpPolicy", make_pool(), buffer_size=500, learning_starts=80).learn(100).num_timesteps == 100


def test_gymnasium_vector_entry_point_and_tabular_learner():
    assert RecurrentTRPO("MlpPolicy", gym.make_vec("CartPole-v1", 8), n_steps=64, seed=0).learn(1).ep_info_buffer
    model = QLambda("TabularPolicy", gym.make_vec("CliffWalking-v1", 2), seed=0).learn(200)
    assert model.policy.values.min() < -1


def test_async_envs_of_a_class_are_grouped_by_info():
    for mode in ("sync", "async"):
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            kwargs = {"context": "fork"} if mode == "async" else {}
            env = gym.make_vec("MaxEnt/GridSlope-v0", 4, mode, kwargs, max_episode_steps=20)
        assert set(evaluate_exploration(None, env, 8, k=3, seed=0).by_member) == {0, 1}
        env.close()
