MiniGrid-KeyCorridorS3R3-v0:
  n_timesteps: 2000000
  env_wrapper:
    - minigrid.wrappers.RGBImgPartialObsWrapper
    - minigrid.wrappers.ImgObsWrapper
