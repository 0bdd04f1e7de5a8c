"""The drop-in classes: RLlib's constructors and attributes, around a family.

They lie outside `_rllib`, since importing that switches `tf.keras` to Keras 2.
"""
