"""CEQ(λ) and its baselines: deterministic policies for aliased observations (Crook & Hayes, 2007)."""
