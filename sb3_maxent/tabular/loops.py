"""The two loops that call the update functions: over a VecEnv's step results, and over a finite model."""

import math

import numpy as np

from sb3_maxent.finite.random_sampling import sample_outcome
from sb3_maxent.tabular import mcesp, td
from sb3_maxent.tabular.state import SAA, Learner, compile_kernel, make_record_dtype

# The state and the latest step of one simulated environment.
SIMULATED_ENV = make_record_dtype("episode_return reward", "state length action done truncated final_observation")
EPISODE = make_record_dtype("r", "l env_index")
INVALID_STEP = -1


@compile_kernel
def start_episode(learner: Learner, env_index: int, observation: int) -> int:
    """Select and return an episode's first action."""
    if learner.shared[0].method >= SAA:
        mcesp.start_trial(learner, env_index, observation)
    else:
        td.start_episode(learner, env_index, observation)
    return learner.env_states[env_index].action


@compile_kernel
def process_step(learner: Learner, env_index: int, reward: float, row: int, terminated: bool, truncated: bool) -> int:
    """Update the table from the latest transition, to observation ``row``. Select and return the next action."""
    if learner.shared[0].method >= SAA:
        mcesp.process_step(learner, env_index, reward, row, terminated or truncated)
    else:
        td.process_step(learner, env_index, reward, row, terminated)
    return learner.env_states[env_index].action


@compile_kernel
def advance_schedule(learner: Learner, n_steps: int) -> None:
    shared = learner.shared[0]
    shared.timesteps += n_steps
    remaining = 1 - shared.timesteps / shared.exploration_steps if shared.timesteps < shared.exploration_steps else 0.0
    shared.epsilon = shared.final_epsilon + remaining * (shared.initial_epsilon - shared.final_epsilon)


@compile_kernel
def step_batch(learner: Learner, rows: np.ndarray, rewards: np.ndarray, dones: np.ndarray, actions: np.ndarray) -> int:
    """
    Process a step of each environment that is not done, and write its next action to ``actions``.

    :return: the number of done environments; or ``INVALID_STEP``, without any update
    """
    for index in range(len(rows)):
        if not (0 <= rows[index] < len(learner.values) and math.isfinite(rewards[index])):
            return INVALID_STEP
    advance_schedule(learner, len(rows))
    n_done = 0
    for index in range(len(rows)):
        if dones[index]:
            n_done += 1
        else:
            reward, row = np.float64(rewards[index]), np.int64(rows[index])
            actions[index] = process_step(learner, index, reward, row, False, False)
    return n_done


@compile_kernel
def end_episode(learner: Learner, env_index: int, reward: float, final_row: int, truncated: bool, next_row: int) -> int:
    """Process an episode's last step, and return the first action of the episode that starts at ``next_row``."""
    process_step(learner, env_index, reward, final_row if truncated else next_row, not truncated, truncated)
    return start_episode(learner, env_index, next_row)


@compile_kernel
def simulate_steps(
    learner: Learner,
    offsets: np.ndarray,
    outcomes: np.ndarray,
    n_memories: int,
    horizon: int,
    envs: np.ndarray,
    rng_states: np.ndarray,
    episodes: np.ndarray,
) -> int:
    """Simulate ``len(episodes)`` steps of a ``FiniteTask`` over all ``envs``. Return the number of episodes written."""
    n_actions, start_row, n_episodes = learner.values.shape[1] // n_memories, len(offsets) - 2, 0
    for _ in range(len(episodes) // len(envs)):
        advance_schedule(learner, len(envs))
        for env_index in range(len(envs)):
            env, rng_state = envs[env_index], rng_states[env_index]
            env.action = learner.env_states[env_index].action
            action, memory = (env.action, 0) if n_memories == 1 else divmod(env.action, n_memories)
            row = env.state * n_actions + action
            env.state, observation, reward, terminated = sample_outcome(offsets, outcomes, row, rng_state)
            env.final_observation = observation * n_memories + memory
            env.reward = np.float32(reward)  # A VecEnv returns float32 rewards.
            env.episode_return += reward
            env.length += 1
            env.truncated = truncated = env.length == horizon and not terminated
            env.done = terminated or truncated
            if not env.done:
                process_step(learner, env_index, env.reward, env.final_observation, False, False)
                continue
            episode = episodes[n_episodes]
            episode.r, episode.l, episode.env_index = env.episode_return, env.length, env_index
            n_episodes += 1
            env.state, observation, _, _ = sample_outcome(offsets, outcomes, start_row, rng_state)
            env.episode_return, env.length = 0.0, 0
            end_episode(learner, env_index, env.reward, env.final_observation, truncated, observation * n_memories)
    return n_episodes
