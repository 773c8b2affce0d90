"""Reward-free pre-training: Mepol, AlphaMepol and HMepol."""
