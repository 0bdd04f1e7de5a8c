"""Python runs this first in each process that the tests start, Ray's included."""

import atexit
import gc

# Collecting garbage takes a second of TensorFlow's import, and two more when a process ends.
gc.set_threshold(200_000, 3, 3)
atexit.register(gc.freeze)
