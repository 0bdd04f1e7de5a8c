"""Exact, fast TensorFlow action distributions, for Ray RLlib or any training loop.

`__init__.pyi` lists the public names. Each is imported at its first use, so importing the package
loads neither TensorFlow nor Ray.
"""

import lazy_loader

from . import migrate as _migrate

_migrate.install_moved_modules()

__getattr__, __dir__, _names_and_modules = lazy_loader.attach_stub(__name__, __file__)
__all__ = sorted(set(_names_and_modules) - {"demonstrations", "testing"})
