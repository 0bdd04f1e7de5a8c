"""Call TensorFlow programs on NumPy arrays cheaply, and compile the frequent calls with XLA."""

from .functions import Function
from .session import QuickRun
from .xla import Compiler
