"""A replay buffer in NumPy arrays."""
