"""Drawing simple shapes into an RGB frame, with no display or graphics library."""

from collections.abc import Sequence

import numpy as np

Color = tuple[int, int, int]
Point = Sequence[float] | np.ndarray
DARK, GRAY, RED, GREEN, BLUE = (60, 60, 70), (190, 190, 195), (215, 50, 50), (60, 170, 90), (70, 120, 200)


def check_render_mode(render_mode: str | None) -> str | None:
    if render_mode not in (None, "rgb_array"):
        raise ValueError(f"render_mode={render_mode!r} is not supported: use 'rgb_array'.")
    return render_mode


class Canvas:
    """A white frame that shows the rectangle from ``low`` to ``high``, with y pointing up."""

    def __init__(self, low: Point, high: Point, width: int = 320):
        # Video encoders need an even height.
        height = 2 * max(1, round(width * (high[1] - low[1]) / (high[0] - low[0]) / 2))
        self._x = np.linspace(low[0], high[0], width)[None]
        self._y = np.linspace(high[1], low[1], height)[:, None]
        self.frame = np.full((height, width, 3), 255, dtype=np.uint8)

    def draw_box(self, low: Point, high: Point, color: Color) -> None:
        self.frame[(low[0] <= self._x) & (self._x <= high[0]) & (low[1] <= self._y) & (self._y <= high[1])] = color

    def draw_disc(self, center: Point, radius: float, color: Color) -> None:
        self.draw_line(center, center, radius, color)

    def draw_line(self, start: Point, end: Point, radius: float, color: Color) -> None:
        x, y, dx, dy = self._x - start[0], self._y - start[1], end[0] - start[0], end[1] - start[1]
        fraction = np.clip((x * dx + y * dy) / (dx * dx + dy * dy or 1), 0, 1)
        self.frame[np.hypot(x - fraction * dx, y - fraction * dy) <= radius] = color
