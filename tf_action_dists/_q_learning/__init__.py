"""The losses of DQN, SAC and CQL, and the replay buffer that feeds them. Nothing imports Ray."""
