"""A file for each fault of RLlib that is worked around, with the reason at its top."""
