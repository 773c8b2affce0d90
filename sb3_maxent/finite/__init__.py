"""Finite models and the .POMDP parser."""
