"""Measuring exploration on fresh trajectories."""
