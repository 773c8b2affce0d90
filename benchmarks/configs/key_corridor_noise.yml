MiniGrid-KeyCorridorS3R3-v0:
  n_timesteps: 1000000
  env_wrapper:
    - minigrid.wrappers.ImgObsWrapper
    - benchmarks.exploration_tasks.NoiseChannel
