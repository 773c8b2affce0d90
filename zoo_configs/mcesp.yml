default:
  n_timesteps: 10_000_000

MaxEnt/AliasedGrid-v0:
  n_timesteps: 30_000_000
  # A trial is an episode, and most episodes cycle until the step limit.
  env_kwargs:
    max_episode_steps: 25
  gamma: 0.9
  # Random starts make returns so noisy that most action switches of "saa" are due to noise.
  variant: ce
  learning_rate: 0.002
  threshold: 0.02
  n_steps: 1_000_000
