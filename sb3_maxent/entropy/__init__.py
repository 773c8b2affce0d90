"""Entropy, KL and CVaR estimators, as pure functions of arrays."""
