"""Policies and their layers."""
