"""Reasoning Gym (Stojanovski et al., 2025), from the package `reasoning-gym`."""
