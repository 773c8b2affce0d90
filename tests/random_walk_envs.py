"""Small environments for tests. Worker processes load this, so it stays clear of torch."""

import os
import threading

import gymnasium as gym
import numpy as np


class Walk(gym.Env):
    """A point in [-1, 1]² with switches for the awkward things that users' environments do."""

    def __init__(self, scale=(1.0, 1.0), reward=0.0, end_beyond=None, members=None, nan_at=None):
        self.scale, self.reward, self.end_beyond = np.array(scale), reward, end_beyond
        self.members, self.nan_at, self.steps = members, nan_at, 0
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def observe(self):
        return (self.position * self.scale).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-0.05, 0.05, 2)
        self.info = {"member": self.np_random.choice(self.members)} if self.members else {}
        return self.observe(), dict(self.info)

    def step(self, action):
        self.steps += 1
        self.position = np.clip(self.position + 0.05 * action + self.np_random.normal(0, 0.005, 2), -1, 1)
        observation = self.observe() * (np.nan if self.steps == self.nan_at else 1)
        ended = self.end_beyond is not None and bool(self.position[0] > self.end_beyond)
        info = {**self.info, "position": self.position.copy()}
        return observation, self.reward * float(self.position[0]), ended, False, info


def make_walk(horizon=40, **kwargs):
    return gym.wrappers.TimeLimit(Walk(**kwargs), horizon)


class Chain(gym.Env):
    """Action 1 advances. The others return to the start, so random actions do not reach the goal."""

    max_episode_steps = 30

    def __init__(self, length=12):
        self.observation_space, self.action_space = gym.spaces.Discrete(length + 1), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.position = self.step_count = 0
        return 0, {}

    def step(self, action):
        self.position, self.step_count = self.position + 1 if action == 1 else 0, self.step_count + 1
        is_at_goal = self.position == self.observation_space.n - 1
        return self.position, float(is_at_goal), is_at_goal, self.step_count == self.max_episode_steps, {}

    def action_masks(self):
        return np.ones(3, dtype=bool)


class SolverError(Exception):
    """Unpickling fails, because `args` does not match the constructor."""

    def __init__(self, iteration, lock):
        super().__init__(f"diverged at {iteration}")
        self.lock = lock


class ProcessProbe(gym.Wrapper):
    def raise_solver_error(self, holds_lock):
        raise SolverError(7, threading.Lock() if holds_lock else None)

    def process_id(self):
        return os.getpid()

    def crash(self):
        os._exit(3)
