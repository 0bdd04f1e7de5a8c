"""Workarounds for RLlib, each with its reason. `tests/workarounds.py` names the test of each."""
