!!python/object/apply:collections.OrderedDict
- - - entropy_features
    - - 0
      - 1
  - - learning_rate
    - lin_0.01
  - - n_timesteps
    - 2000
  - - n_trajectories
    - 10
  - - normalize
    - true
  - - policy
    - MlpPolicy
  - - policy_kwargs
    - history_size: 4
      net_arch:
      - 8
  - - trajectory_length
    - 20
