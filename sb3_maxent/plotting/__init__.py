"""Plots and animations. Needs the ``plot`` extra."""
