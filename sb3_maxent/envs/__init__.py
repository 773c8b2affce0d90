"""Environments. Importing this registers the ``MaxEnt/`` ids with Gymnasium."""

import gymnasium as gym

from sb3_maxent.envs.layouts import LAYOUTS

for _name, _make_layout in LAYOUTS.items():
    _id, _horizon = f"MaxEnt/{_name}-v0", _make_layout().horizon
    gym.register(_id, "sb3_maxent.envs.gridworld:GridWorld", max_episode_steps=_horizon, kwargs={"layout": _name})

gym.register("MaxEnt/Maze2d-v0", "sb3_maxent.envs.maze:Maze2d", max_episode_steps=50)
gym.register("MaxEnt/SwingUp-v0", "sb3_maxent.envs.swing_up:SwingUp", max_episode_steps=75)
gym.register("MaxEnt/AliasedGrid-v0", "sb3_maxent.envs.aliased_grid:make_aliased_grid", max_episode_steps=1000)
gym.register("MaxEnt/Pomdp-v0", "sb3_maxent.finite.pomdp:Pomdp", max_episode_steps=1000)

# The horizons on the plane, in a maze, and in Gather.
for _body, (_plane, _maze, _gather) in {"Point": (200, 1000, 1000), "Swimmer": (500, 10_000, 5000)}.items():
    for _task in ("Plane", "Maze0", "Maze1", "Maze2", "Maze3", "Gather"):
        _id, _horizon = f"MaxEnt/{_body}{_task}-v0", {"Plane": _plane, "Gather": _gather}.get(_task, _maze)
        _kwargs = {"body": _body, "task": _task, "speed_weight": float(_task == "Plane")}
        gym.register(_id, "sb3_maxent.envs.robots.env:RobotEnv", max_episode_steps=_horizon, kwargs=_kwargs)
