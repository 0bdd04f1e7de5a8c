"""Exploration processes: views over the distributions, with explicit state."""
