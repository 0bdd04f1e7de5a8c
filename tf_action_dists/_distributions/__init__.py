"""The drop-in classes: RLlib's constructors and attributes, as shells around a family.

They lie outside `_rllib`, since importing that switches `tf.keras` to Keras 2.
"""

import sys

from .._numerics import masks
from . import continuous, discrete

# A checkpoint names whatever a user's model or policy refers to, and may do so by these paths.
_FORMER_FILES = {
    continuous: "beta deterministic diag_gaussian dirichlet gumbel_softmax squashed_gaussian",
    discrete: "bernoulli categorical multi_categorical slate",
    masks: "masks",
}
for _module, _files in _FORMER_FILES.items():
    sys.modules.update({f"{__name__}.{file}": _module for file in _files.split()})
