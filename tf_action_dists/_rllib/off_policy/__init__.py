"""The training step of DQN and SAC."""
