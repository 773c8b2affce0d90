"""Intrinsic rewards for algorithms that also have a task reward."""
