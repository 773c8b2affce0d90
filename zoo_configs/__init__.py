"""RL Zoo entries: a file for each algorithm. Installed as ``sb3_maxent.zoo_configs``."""
