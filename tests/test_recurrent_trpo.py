from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from conftest import compute_action_distributions, get_weights, train_explorer
from random_walk_envs import make_walk
from sb3_contrib import TRPO
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_maxent import HMepol, RecurrentTRPO, make_env_batch, warm_start
from sb3_maxent.common.sequences import CriticInputs


class CueRecallEnv(gym.Env):
    """The first observation is a cue, and later ones are zero. The fifth action is rewarded if it equals the cue."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.step_count = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.step_count += 1
        return (
            np.zeros(1, np.float32),
            float(self.step_count == 5 and action == self.cue),
            self.step_count == 5,
            False,
            {},
        )


def collect_rollout_buffer(model):
    _, callback = model._setup_learn(1, ConvertCallback(None), reset_num_timesteps=False)
    model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps)
    return model.rollout_buffer


@pytest.mark.parametrize("encoder", ["gru", "lstm"])
def test_learns_memory_task_from_scratch(encoder, training_seed):
    model = RecurrentTRPO(
        "MlpPolicy", CueRecallEnv, n_steps=32, policy_kwargs={"encoder": encoder}, seed=training_seed
    ).learn(8000)
    assert (
        evaluate_policy(model, make_env_batch(CueRecallEnv, 20, seed=training_seed), 200, deterministic=False)[0] > 0.75
    )


@pytest.mark.parametrize("chunk_length", [7, None])
def test_updates_satisfy_kl_limit_over_full_episodes(chunk_length, training_seed):
    env = make_env_batch(partial(make_walk, 400, reward=1), 2)
    explorer = train_explorer(HMepol, make_walk, seed=training_seed)
    model = warm_start(TRPO, explorer, env, n_steps=400, chunk_length=chunk_length, cg_max_steps=4, seed=training_seed)
    for _ in range(2):
        observations = collect_rollout_buffer(model).actor_inputs.rollout.get_sequences().observations.numpy()
        old_mean, old_std = compute_action_distributions(model, observations)
        model.train()
        mean, std = compute_action_distributions(model, observations)
        kl = np.log(old_std / std) + (std**2 + (mean - old_mean) ** 2) / (2 * old_std**2) - 0.5
        assert 0.001 < kl.mean() < model.target_kl


def test_chunks_reproduce_action_parameters_across_resets_and_rollouts():
    env = make_env_batch(partial(make_walk, 13, end_beyond=0.1), 3)
    model = warm_start(TRPO, train_explorer(HMepol, make_walk), env, n_steps=20, chunk_length=7, seed=0)
    first_inputs, second_inputs = (collect_rollout_buffer(model).actor_inputs for _ in range(2))
    expected = second_inputs.rollout.action_parameters.flatten(0, 1)
    np.testing.assert_allclose(second_inputs.compute_action_parameters(model.policy).detach(), expected, atol=1e-5)
    observations, _, starts = zip(
        first_inputs.rollout.get_sequences(), second_inputs.rollout.get_sequences(), strict=True
    )
    concatenated = first_inputs.rollout.get_sequences()._replace(
        observations=th.cat(observations), episode_starts=th.cat(starts)
    )
    np.testing.assert_allclose(
        model.policy.unroll(concatenated).detach()[60:], second_inputs.rollout.latents.flatten(0, 1), atol=1e-5
    )


@pytest.mark.parametrize("freeze", [False, True])
def test_encoder_weights_update_unless_frozen(freeze):
    explorer = train_explorer(HMepol, make_walk)
    model = warm_start(TRPO, explorer, partial(make_walk, reward=1), n_steps=16, freeze_encoder=freeze, seed=0).learn(
        256
    )
    assert th.equal(model.policy.history.cell.weight_hh, explorer.policy.history.cell.weight_hh) == freeze
    assert not th.equal(model.policy.action_net.weight, explorer.policy.action_net.weight)


def test_failed_line_search_restores_weights():
    kwargs = {"n_steps": 16, "learning_rate": 0, "seed": 0}
    model = warm_start(TRPO, train_explorer(HMepol, make_walk), partial(make_walk, reward=1), **kwargs)
    collect_rollout_buffer(model).advantages[:] = 0
    initial_weights = get_weights(model)
    model.train()
    assert model.logger.name_to_value["train/is_line_search_success"] == 0
    np.testing.assert_array_equal(get_weights(model), initial_weights)


@pytest.mark.parametrize("terminates", [False, True])
def test_bootstraps_on_truncation_only(terminates):
    recorded_observations = []

    def make_task_env():
        return gym.wrappers.TransformObservation(
            make_walk(4, end_beyond=-9 if terminates else None), record_observation, None
        )

    def record_observation(observation):
        recorded_observations.append(observation)
        return observation

    model = warm_start(TRPO, train_explorer(HMepol, make_walk), make_task_env(), n_steps=4, gamma=0.5, seed=0)
    model.policy.value_net.weight.data.normal_()
    recorded_observations.clear()
    rewards, state = collect_rollout_buffer(model).rewards[:, 0], th.zeros(1, model.policy.state_dim)
    for observation in recorded_observations[:5]:
        latent, state = model.policy.advance(th.tensor(observation[None]), state)
    bootstrap = 0 if terminates else 0.5 * model.policy.predict_values(CriticInputs(None, None, latent)).item()
    np.testing.assert_allclose(rewards, [0, 0, 0, bootstrap], atol=1e-5)


@pytest.mark.parametrize(("kwargs", "message"), [({"sub_sampling_factor": 2}, "use 1"), ({"chunk_length": 0}, "=0")])
def test_invalid_arguments_raise_value_error(kwargs, message):
    with pytest.raises(ValueError, match=message):
        RecurrentTRPO("MlpPolicy", make_walk, **kwargs)
