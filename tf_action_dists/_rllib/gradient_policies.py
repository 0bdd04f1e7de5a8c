"""Checkpoints name these mixins by this path, as the bases of users' own policy classes."""

from .algorithms.appo import APPO
from .algorithms.gradient import GradientPolicy
from .algorithms.impala import IMPALA
from .algorithms.marwil import MARWIL
from .algorithms.ppo import PPO

__all__ = ["APPO", "IMPALA", "MARWIL", "PPO", "GradientPolicy"]
