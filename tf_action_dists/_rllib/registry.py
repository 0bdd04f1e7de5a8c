"""`register`. Ray's registry pickles the named classes by their paths in this module."""

from . import classes, named  # noqa: F401  (so a worker that gets a name knows every adapter)

globals().update(named.BUILT_IN)


def register() -> None:
    """Register `tfad_<name>` with RLlib, and switch `tf.keras` to Keras 2. Starts no Ray.

    Call it before restoring a checkpoint in a new process. Calling it again is harmless.

    Examples:
        >>> register()
        >>> config = PPOConfig().training(model={"custom_action_dist": "tfad_beta"})
    """
    named.install({})
