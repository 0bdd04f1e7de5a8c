"""Everything that adapts the distributions to RLlib.

A remote runner or a restored checkpoint first meets this package by unpickling one of its
classes, so importing it is what chooses the Keras that RLlib's models need.
"""

from .patches.keras_choice import use_tf_keras

use_tf_keras()
