"""`ActionHead`, and the distributions that it returns. Nothing here imports Ray.

A head divides an action into *steps*, each a leaf or one element of a leaf.
`traversal.py` visits them in order, and gives each its distribution given the steps before it. An
independent leaf is a step without parents. Like steps are computed together, as a *group*.
"""

from .arguments import as_annealed, as_inputs, width_of
from .batch import Batch, Kernels, kernels_of
from .choice import HeadSpec, is_pair
from .conditional import Conditional
from .custom import parameters_of
from .distribution import Distribution, Model
from .head import ActionHead, head_for
from .joint import JointDistribution, per_leaf
from .leaf import LeafDistribution
from .part import Part, make_family
from .structure import Structure
