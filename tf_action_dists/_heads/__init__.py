"""`ActionHead`, and the distributions that it returns. Nothing here imports Ray."""

from .arguments import as_annealed, as_inputs, width_of
from .batch import Batch, Kernels, kernels_of
from .choice import Part, Recipe, has_fixed_dimension, is_pair, make_family
from .custom import parameters_of
from .dependent.distribution import DependentDistribution
from .dependent.steps import Step
from .distribution import Distribution, Model
from .head import ActionHead, head_for
from .joint import JointDistribution, leaf_seeds
from .leaf import LeafDistribution, checked_batch
from .merging import Groups, can_merge, members_by
from .visits import Visit
