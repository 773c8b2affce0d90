"""Checks of arguments and optional dependencies."""
