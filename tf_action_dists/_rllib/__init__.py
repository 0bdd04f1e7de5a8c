"""Everything that adapts the distributions to RLlib, with each workaround in a file of its own.

A remote runner or a restored checkpoint first meets this package by unpickling one of its
classes, so importing it is what chooses the Keras that RLlib's models need.
"""

from .keras_choice import use_tf_keras

use_tf_keras()
