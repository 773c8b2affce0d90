"""The rollout core: actors, collection, entropy features and normalization."""
