default:
  n_timesteps: 200000

CartPoleNoVel-v1:
  n_timesteps: 100000
