"""Envs with several agents: who plays whom, self-play, and a critic that sees the whole team."""
