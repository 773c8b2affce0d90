# Managers over the skills that `sb3-maxent train --algo snn_skills` saved first. Steps count decisions.
MaxEnt/PointMaze0-v0: &maze
  n_timesteps: 250_000
  # A random manager reaches the goal once in 30 to 100 episodes.
  n_envs: 200
  n_steps: 50
  batch_size: 2500
  learning_rate: 3e-3
  n_critic_updates: 3
  cg_max_steps: 10
  target_kl: 0.03
  gae_lambda: 1.0
  policy_kwargs:
    net_arch: [32, 32]
  vec_env_wrapper:
    - sb3_maxent.SkillWrapper:
        skills: &point logs/snn_skills/MaxEnt-PointPlane-v0_1/MaxEnt-PointPlane-v0.zip
        switch_time: 20

MaxEnt/PointMaze1-v0: *maze
MaxEnt/PointMaze2-v0: *maze
MaxEnt/PointMaze3-v0: *maze

MaxEnt/PointGather-v0: &gather
  <<: *maze
  n_timesteps: 150_000
  n_envs: 50
  batch_size: 625
  target_kl: 0.06
  cg_damping: 0.02
  gamma: 0.95
  gae_lambda: 0.7
  policy: sb3_maxent.ManagerPolicy
  policy_kwargs:
    net_arch: [64, 64]
  vec_env_wrapper:
    - sb3_maxent.SkillWrapper: {skills: *point, switch_time: 10}

MaxEnt/SwimmerGather-v0:
  <<: *gather
  n_timesteps: 60_000
  n_envs: 40
  batch_size: 500
  gamma: 0.9
  gae_lambda: 0.8
  vec_env_wrapper:
    - sb3_maxent.SkillWrapper:
        skills: &swimmer logs/snn_skills/MaxEnt-SwimmerPlane-v0_1/MaxEnt-SwimmerPlane-v0.zip
        switch_time: 100

MaxEnt/SwimmerMaze0-v0:
  <<: *maze
  n_timesteps: 200_000
  n_envs: 50
  n_steps: 40
  batch_size: 500
  vec_env_wrapper:
    - sb3_maxent.SkillWrapper: {skills: *swimmer, switch_time: 250}
