"""Write a policy's state and read it back, as RLlib's pickles and as plain files."""
