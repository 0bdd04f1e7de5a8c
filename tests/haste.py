"""The tests mostly build graphs and run each once or twice. This spares them needless work."""

import contextlib
import functools
import gc
import importlib.util
import os
import pathlib
from unittest import mock


def before_imports():
    gc.set_threshold(200_000, 3, 3)
    # LLVM's passes make XLA's code faster, and change no result. They take most of a compilation.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
    # Graphs are very many small objects, and the allocator that Ray ships for Linux is quicker at
    # those. Pytest's workers start after this.
    jemalloc = pathlib.Path(importlib.util.find_spec("ray").origin).parent / "core/libjemalloc.so"
    if jemalloc.exists():
        os.environ.setdefault("LD_PRELOAD", str(jemalloc))


def after_imports():
    """TensorFlow records the Python stack at each op, only to quote it if that op fails."""
    import tensorflow as tf
    from tensorflow.python.util import tf_stack

    if not os.environ.get("TFAD_TEST_OP_STACKS"):
        tf_stack.extract_stack = functools.cache(tf_stack.extract_stack)
    tf.debugging.disable_traceback_filtering()
    gc.freeze()


@contextlib.contextmanager
def without_grappler():
    """Sessions and functions run their graphs as they were built."""
    import tensorflow as tf

    stock = tf.compat.v1.Session.__init__

    def construct(self, target="", graph=None, config=None):
        plain = tf.compat.v1.ConfigProto()
        plain.CopyFrom(config or plain)
        plain.graph_options.rewrite_options.disable_meta_optimizer = True
        stock(self, target, graph, plain)

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        with mock.patch.object(tf.compat.v1.Session, "__init__", construct):
            yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})
