"""Small environments with image and Dict observations."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

POSITION_SPACE = spaces.Box(-1, 1, (2,), np.float32)


class ImageEnv(gym.Env):
    """A point in [-1, 1]², observed as one bright pixel. The shortest axis of `shape` holds the channels."""

    def __init__(self, shape=(1, 6, 6), dtype=np.uint8, is_dict=False, is_discrete=False):
        self.image_space = spaces.Box(0, 255 if dtype == np.uint8 else 1, shape, dtype)
        self.is_dict, self.is_discrete = is_dict, is_discrete
        dict_space = spaces.Dict(image=self.image_space, position=POSITION_SPACE)
        self.observation_space = dict_space if is_dict else self.image_space
        self.action_space = spaces.Discrete(4) if is_discrete else POSITION_SPACE

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.get_observation(), {}

    def step(self, action):
        displacement = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])[action] if self.is_discrete else action
        self.position = np.clip(self.position + 0.3 * displacement, -1, 1).astype(np.float32)
        return self.get_observation(), float(self.position[0]), False, False, {}

    def get_observation(self):
        shape = self.image_space.shape
        image = np.zeros(shape, self.image_space.dtype)
        row, column = ((self.position + 1) / 2 * (max(shape) - 1)).astype(int)
        np.moveaxis(image, np.argmin(shape), 0)[:, row, column] = self.image_space.high.max()
        return {"image": image, "position": self.position.copy()} if self.is_dict else image


def make_image_env(**kwargs):
    return gym.wrappers.TimeLimit(ImageEnv(**kwargs), 20)


def make_noisy_pixel_env():
    """The point as a blob, under noise that makes every picture unique."""

    def render(position):
        rows, columns = np.exp(-(((position[:, None] - np.linspace(-1, 1, 8)) / 0.4) ** 2))
        return (200 * np.outer(rows, columns) + env.np_random.integers(8, size=(1, 8, 8))).astype(np.uint8)

    env = make_image_env()
    return gym.wrappers.TransformObservation(
        env, lambda _: render(env.unwrapped.position), spaces.Box(0, 255, (1, 8, 8), np.uint8)
    )


class CodeMaze(gym.Env):
    """
    A 6×6 grid of codes, observed whole, with the agent's code in channel 0. Three of the eight actions do nothing, and
    one returns to the start. The observation has MiniGrid's space, and optionally its text entry or a channel of noise.
    """

    action_space, max_episode_steps = spaces.Discrete(8), 40

    def __init__(self, has_text=False, has_noise=False):
        self.has_text, self.has_noise = has_text, has_noise
        space = spaces.Box(0, 255, (6, 6, 2 + has_noise), np.uint8)
        self.observation_space = spaces.Dict(image=space, mission=spaces.Text(9)) if has_text else space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.step_count = np.zeros(2, dtype=int), 0
        return self.get_observation(), {}

    def step(self, action):
        displacement = [(1, 0), (-1, 0), (0, 1), (0, -1), (-5, -5), (0, 0), (0, 0), (0, 0)][action]
        self.position, self.step_count = np.clip(self.position + displacement, 0, 5), self.step_count + 1
        return self.get_observation(), 0.0, False, self.step_count == 40, {"position": self.position}

    def get_observation(self):
        image = np.ones((6, 6, 2 + self.has_noise), np.uint8)
        image[(*self.position, 0)] = 10
        image[..., 2:] = self.np_random.integers(256, size=image[..., 2:].shape)
        return {"image": image, "mission": "explore"} if self.has_text else image
