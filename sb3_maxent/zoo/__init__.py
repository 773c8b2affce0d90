"""The command line, RL Zoo subclasses and sweeps."""
