# sb3-maxent sweep examples/sweep.yml
algorithms: [mepol, hmepol, scratch]
envs: [MaxEnt/GridSlope-v0]
seeds: 3
n_timesteps: 5e5
hyperparams: {n_trajectories: 50}
goals:
  - {member: 1, goal_seed: 0}
  - {member: 1, goal_seed: 1}
finetune: {n_timesteps: 5e4}
