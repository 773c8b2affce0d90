"""Tercan & Anderson's swing-up cart-pole. The equations are ours: the upright pose is unstable, and walls bounce."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_maxent.envs.canvas import BLUE, DARK, GRAY, GREEN, RED, Canvas, check_render_mode

DT, GRAVITY, FORCE, MAX_SPEED, WALL_X = 0.02, 9.8, 5000.0, 15.0, 4.0
CART_MASS, POLE_MASS, HALF_LENGTH = 50.0, 8.0, 1.5
MOMENT, INERTIA = POLE_MASS * HALF_LENGTH, 1 + POLE_MASS * HALF_LENGTH**2
_UPRIGHT_COSINE = math.cos(math.radians(15))
_OBSERVATION_SIZES = {"full": 6, "no_cart_velocity": 6, "no_velocities": 7}


def integrate_step(x: float, v: float, theta: float, omega: float, push: float) -> tuple[float, float, float, float]:
    """Integrate the cart's position and velocity, and the pole's angle from upright and its rate. ``push`` is ±1."""
    sin, cos = math.sin(theta), math.cos(theta)
    force = FORCE * push + MOMENT * omega**2 * sin - MOMENT**2 * GRAVITY * sin * cos / INERTIA
    acceleration = force / (CART_MASS + POLE_MASS - (MOMENT * cos) ** 2 / INERTIA)
    new_v = min(max(v + acceleration * DT, -MAX_SPEED), MAX_SPEED)
    omega += MOMENT / INERTIA * (GRAVITY * sin * DT - cos * (new_v - v))
    x, theta = x + new_v * DT, theta + omega * DT
    if abs(x) > WALL_X:
        return math.copysign(2 * WALL_X, x) - x, -new_v, theta, omega + 2 * MOMENT / INERTIA * math.cos(theta) * new_v
    return x, new_v, theta, omega


class SwingUp(gym.Env):
    """
    Action 0 pushes the cart right, and 1 left. The reward is 1 once the pole has been within 15° of upright for
    ``k`` consecutive steps.

    :param observe: "full" gives (x, v, sin θ, cos θ, ω, n), where n counts those steps; "no_cart_velocity" has the
        previous x for v; "no_velocities" also has the previous sin θ and cos θ for ω
    :param k: a larger value makes the reward sparser
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / DT)}  # noqa: RUF012

    def __init__(self, observe: str = "no_velocities", k: int = 15, render_mode: str | None = None):
        if observe not in _OBSERVATION_SIZES:
            raise ValueError(f"observe={observe!r}: use one of {list(_OBSERVATION_SIZES)}.")
        if not isinstance(k, int | np.integer) or k < 1:
            raise ValueError(f"k={k!r}: use an integer of at least 1.")
        self.observe, self.k = observe, int(k)
        self.render_mode = check_render_mode(render_mode)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (_OBSERVATION_SIZES[observe],), np.float32)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        x, v, angle_offset, omega = self.np_random.uniform(-0.05, 0.05, 4).tolist()
        self.state, self.upright_count = (x, v, math.pi + angle_offset, omega), 0
        return self._build_observation(x - v * DT, math.pi + angle_offset - omega * DT), {}

    def step(self, action: int | np.integer) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if action not in (0, 1):
            raise ValueError(f"action={action!r}: use 0 or 1.")
        previous_x, _, previous_theta, _ = self.state
        self.state = integrate_step(*self.state, push=1 - 2 * int(action))
        self.upright_count = self.upright_count + 1 if math.cos(self.state[2]) > _UPRIGHT_COSINE else 0
        reward = float(self.upright_count >= self.k)
        return self._build_observation(previous_x, previous_theta), reward, False, False, {}

    def _build_observation(self, previous_x: float, previous_theta: float) -> np.ndarray:
        x, v, theta, omega = self.state
        cart = v if self.observe == "full" else previous_x
        pole = (math.sin(previous_theta), math.cos(previous_theta)) if self.observe == "no_velocities" else (omega,)
        return np.array([x, cart, math.sin(theta), math.cos(theta), *pole, self.upright_count], dtype=np.float32)

    def render(self) -> Any:
        """The pole is green while the reward is 1."""
        if self.render_mode is None:
            return None
        x, _, theta, _ = self.state
        canvas = Canvas((-7.2, -3.3), (7.2, 3.3), width=480)
        canvas.draw_line((-WALL_X - 0.5, 0), (WALL_X + 0.5, 0), 0.03, GRAY)
        for side in (-1, 1):
            canvas.draw_line((side * (WALL_X + 0.6), -0.6), (side * (WALL_X + 0.6), 0.6), 0.1, DARK)
        canvas.draw_box((x - 0.5, -0.25), (x + 0.5, 0.25), BLUE)
        tip = x + 2 * HALF_LENGTH * math.sin(theta), 2 * HALF_LENGTH * math.cos(theta)
        canvas.draw_line((x, 0), tip, 0.08, GREEN if self.upright_count >= self.k else RED)
        return canvas.frame
