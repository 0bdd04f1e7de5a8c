from . import demonstrations as demonstrations
from . import testing as testing
from ._action_tuple import ActionSpec as ActionSpec
from ._action_tuple import ActionTuple as ActionTuple
from ._action_tuple import LogProbsTuple as LogProbsTuple
from ._distributions.base import TFActionDistribution as TFActionDistribution
from ._distributions.continuous import Beta as Beta
from ._distributions.continuous import Deterministic as Deterministic
from ._distributions.continuous import DiagGaussian as DiagGaussian
from ._distributions.continuous import Dirichlet as Dirichlet
from ._distributions.continuous import GumbelSoftmax as GumbelSoftmax
from ._distributions.continuous import SquashedGaussian as SquashedGaussian
from ._distributions.discrete import Bernoulli as Bernoulli
from ._distributions.discrete import Categorical as Categorical
from ._distributions.discrete import MultiCategorical as MultiCategorical
from ._distributions.discrete import SlateMultiCategorical as SlateMultiCategorical
from ._distributions.discrete import (
    get_categorical_class_with_temperature as get_categorical_class_with_temperature,
)
from ._distributions.factory import distribution_for as distribution_for
from ._distributions.multi_action import MultiActionDistribution as MultiActionDistribution
from ._exploration.additive import GaussianNoise as GaussianNoise
from ._exploration.additive import OrnsteinUhlenbeck as OrnsteinUhlenbeck
from ._exploration.boltzmann import Boltzmann as Boltzmann
from ._exploration.colored import ColoredNoise as ColoredNoise
from ._exploration.epsilon_greedy import EpsilonGreedy as EpsilonGreedy
from ._families._base import Family as Family
from ._families._registry import register_family as register_family
from ._heads.head import ActionHead as ActionHead
from ._numerics.masks import mask_logits as mask_logits
from ._rllib.configure import configure as configure
from ._rllib.exporting import export_policy as export_policy
from ._rllib.loading import load_policy as load_policy
from ._rllib.recipe import recipe as recipe
from ._rllib.registry import register as register
