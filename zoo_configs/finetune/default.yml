# For `sb3-maxent finetune`. Other keys are passed to the algorithm, and override warm_start's defaults.
default:
  n_timesteps: 200000

MountainCar-v0:
  n_timesteps: 500000
