"""Mazes and Gather, for a point robot and the Swimmer. Arrays have one row for each of n robots."""
