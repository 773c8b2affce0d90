"""Benchmarks that produce the results in docs/. Run from the checkout as ``python -m benchmarks.<name>``."""
